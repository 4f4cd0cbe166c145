"""Anything that gives frames: a camera, a video file, a folder, a still image, or the caller's own."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import numpy as np

from edgefr.core.addresses import source_name
from edgefr.core.errors import InputError
from edgefr.core.files import naturally_sorted
from edgefr.core.settings import CameraSettings
from edgefr.media.frames import Frame, FrameLike, as_camera_frame, decoded_frame
from edgefr.media.images import has_image_suffix, is_image_file, load_image

Source = int | FrameLike | Iterable[FrameLike]
Frames = Generator[tuple[Frame, float | None], None, None]  # a frame and its time in seconds; None if live

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
MAX_FRAMES = 1_000_000  # in a video or a folder: nine hours at 30 a second
FOLDER_FPS = 30  # frames in a folder have no times of their own


def is_still(source: Source) -> bool:
    if isinstance(source, np.ndarray):
        return source.ndim < 4
    if isinstance(source, str | os.PathLike):
        return is_image_file(Path(source))
    return isinstance(source, Frame | bytes | bytearray | memoryview) or hasattr(source, "__cuda_array_interface__")


def read_frames(source: Source, camera: CameraSettings = CameraSettings()) -> Frames:  # noqa: B008  (it is frozen)
    """The frames of `source`, turned upright as `camera` says."""
    if is_still(source):
        still = (
            load_image(source) if isinstance(source, np.ndarray) and camera.format == "bgr" else source
        )  # may be grey
        yield as_camera_frame(still, camera), 0.0  # type: ignore[arg-type]
    elif isinstance(source, int):
        yield from _live(source, camera)
    elif isinstance(source, str | os.PathLike):
        yield from _named(os.fspath(source), camera)
    elif isinstance(source, Iterable):
        for frame in source:
            yield as_camera_frame(frame, camera), None  # type: ignore[arg-type]
    else:
        raise InputError(f"expected a camera, a video, a folder or an iterable of frames, got {type(source).__name__}")


def _named(name: str, camera: CameraSettings) -> Frames:
    if os.path.isdir(name):  # noqa: PTH112  (Path.is_dir raises on a long pipeline)
        for index, file in enumerate(frame_files(Path(name))):
            yield as_camera_frame(file, camera), index / FOLDER_FPS
    elif os.path.isfile(name):  # noqa: PTH113
        for pixels, seconds in read_video(Path(name)):
            yield decoded_frame(pixels, camera), seconds
    else:
        from edgefr.media.camera import is_live

        if not is_live(name):
            kinds = "a file, a folder, a camera index or device, a stream or a GStreamer pipeline"
            raise InputError(f"{source_name(name)} is not {kinds}")
        yield from _live(name, camera)


def _live(source: int | str, settings: CameraSettings) -> Frames:
    from edgefr.media.camera import Camera, close_in_background

    camera = Camera.from_settings(settings, source)
    try:
        for frame in camera:
            yield as_camera_frame(frame, settings), None
    finally:
        close_in_background(camera)  # closing waits for a read, which would hold the verdict up


def frame_files(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            found = (Path(entry) for entry in entries if has_image_suffix(Path(entry.name)) and entry.is_file())
            files = list(itertools.islice(found, MAX_FRAMES + 1))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from error
    if not files:
        raise InputError(f"the folder {folder} holds no images")
    if len(files) > MAX_FRAMES:
        raise InputError(f"{folder} holds more than the limit of {MAX_FRAMES:,} frames")
    return naturally_sorted(files)


def sample_video(path: Path, count: int) -> list[np.ndarray]:
    """`count` frames at even intervals. It decodes twice, because a container's own frame count is a guess."""
    total = sum(1 for _ in read_video(path))
    wanted = {int((index + 0.5) * total / count) for index in range(count)}
    return [frame for index, (frame, _) in enumerate(read_video(path)) if index in wanted]


def read_video(path: Path) -> Iterator[tuple[np.ndarray, float]]:
    """Each BGR frame, with its time in seconds."""
    from edgefr.media.video import decode_video  # FFmpeg is slow to load, and photos and cameras do without it

    yield from decode_video(path, MAX_FRAMES)
