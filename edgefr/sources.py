"""Anything that gives frames: a camera, a video file, a folder, a still image, or the caller's own."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np

from edgefr.addresses import source_name
from edgefr.errors import InputError
from edgefr.files import naturally_sorted
from edgefr.images import ImageLike, check_size, has_image_suffix, is_image_file, load_image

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
        from edgefr.camera import is_live

        if not is_live(name):
            kinds = "a file, a folder, a camera index, a stream or a GStreamer pipeline"
            raise InputError(f"{source_name(name)} is not {kinds}")
        yield from _live(name)


def _live(source: int | str) -> Frames:
    from edgefr.camera import Camera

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
    import cv2

    # An absolute path, because FFmpeg takes "a:b.mp4" for an address.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # a phone's rotation tag; not every version's default
        if capture.isOpened():  # by its header, before anything is decoded
            width, height = (int(capture.get(side)) for side in (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT))
            if width > 0 and height > 0:
                check_size(width, height, str(path))
            # A browser's recording claims 1,000 frames a second, so its count says little without its rate.
            count, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
            if count * FOLDER_FPS / max(rate, FOLDER_FPS) > MAX_FRAMES:
                raise InputError(f"{path} is longer than the limit of {MAX_FRAMES:,} frames")
        received, frame = capture.read()
        if not received:
            raise InputError(f"{path} is not a video that can be read: it is empty, damaged or of another kind")
        while received:
            yield frame, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            received, frame = capture.read()
    finally:
        capture.release()
