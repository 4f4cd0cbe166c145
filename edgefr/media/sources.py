"""Anything that gives frames: a camera, a video file, a folder, a still image, or the caller's own."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np

from edgefr.core.addresses import source_name
from edgefr.core.errors import InputError
from edgefr.core.files import naturally_sorted
from edgefr.media.images import ImageLike, has_image_suffix, is_image_file, load_image

Source = int | ImageLike | Iterable[ImageLike]
Frames = Generator[tuple[np.ndarray, float | None], None, None]  # a frame and its time in seconds; None if live

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
MAX_FRAMES = 1_000_000  # in a video or a folder: nine hours at 30 a second
FOLDER_FPS = 30  # frames in a folder have no times of their own


def is_still(source: Source) -> bool:
    if isinstance(source, np.ndarray):
        return source.ndim < 4
    if isinstance(source, str | os.PathLike):
        return is_image_file(Path(source))
    return isinstance(source, bytes | bytearray | memoryview)


def read_frames(source: Source) -> Frames:
    if is_still(source):
        yield load_image(source), 0.0  # type: ignore[arg-type]
    elif isinstance(source, int):
        yield from _live(source)
    elif isinstance(source, str | os.PathLike):
        yield from _named(os.fspath(source))
    elif isinstance(source, Iterable):
        for frame in source:
            yield load_image(frame), None  # type: ignore[arg-type]
    else:
        raise InputError(f"expected a camera, a video, a folder or an iterable of frames, got {type(source).__name__}")


def _named(name: str) -> Frames:
    if os.path.isdir(name):  # noqa: PTH112  (Path.is_dir raises on a long pipeline)
        for index, file in enumerate(frame_files(Path(name))):
            yield load_image(file), index / FOLDER_FPS
    elif os.path.isfile(name):  # noqa: PTH113
        yield from read_video(Path(name))
    else:
        from edgefr.media.camera import is_live

        if not is_live(name):
            kinds = "a file, a folder, a camera index or device, a stream or a GStreamer pipeline"
            raise InputError(f"{source_name(name)} is not {kinds}")
        yield from _live(name)


def _live(source: int | str) -> Frames:
    from edgefr.media.camera import Camera

    with Camera(source) as camera:
        for frame in camera:
            yield frame, None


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


def read_video(path: Path) -> Frames:
    from edgefr.media.video import decode_video  # FFmpeg is slow to load, and photos and cameras do without it

    yield from decode_video(path, MAX_FRAMES)
