"""Reads a video file as a player shows it, after checking that the file is whole."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from itertools import dropwhile
from pathlib import Path
from typing import Any

import av
import av.logging
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from edgefr.core.errors import InputError
from edgefr.media.images import check_memory, check_size

_USUAL_RATE, _HIGHEST_RATE = 30, 240  # frames a second. A browser's recording claims 1,000, which is its clock's rate
# FFmpeg ends a cut file as it ends a whole one, and tells them apart only in its log.
_CUT = re.compile("ended prematurely|partial file|Packet corrupt|invalid as first byte of an EBML number")
_SIZED_FORMATS = {"avi", "flv", "matroska", "mov"}  # which state each frame's size, so a cut shows without decoding
_MISSING_SECONDS = 0.2  # of a stated duration, that a whole file may lack
_REORDERED_FRAMES = 16  # after a keyframe, this many may still refer to frames before it
_LONGEST_GROUP = 1000  # frames from a keyframe on, that are kept for checking the last of them
_END_BYTES = 2**16  # the longest Ogg page fits
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_LOG_LOCK = threading.Lock()
# Python 3.10 gets PyAV 17, which by default refuses a title that is not UTF-8. PyAV 19 takes any, and has no option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}

Log = list[tuple[int, str, str]]  # level, source and message


def decode_video(path: Path, max_frames: int) -> Generator[tuple[np.ndarray, float], None, None]:
    """Yields each frame, upright and with square pixels, and its time in seconds from the first.

    A truncated file is refused before its first frame, since a verdict may need only a few.
    """
    pixels = 0
    try:
        with _ffmpeg_log() as log, _open(path) as container:
            stream = _video_stream(container, path)
            pixels = stream.codec_context.width * stream.codec_context.height
            whole = _is_whole(container, stream, log, path, max_frames)
        if whole:
            with _open(path) as container:
                yield from _shown_frames(container, _video_stream(container, path), path)
            return
        problem = "is a truncated or damaged video"
    except (MemoryError, BlockingIOError):  # the second is a decoding thread that could not start
        raise InputError(f"there is not enough memory to decode {path}") from None
    except PermissionError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (av.FFmpegError, cv2.error):
        problem = "is not a video that can be read: it is empty, truncated, damaged or of another kind"
    check_memory(pixels, str(path))
    raise InputError(f"{path} {problem}")


def _open(path: Path) -> InputContainer:
    # An absolute path, because FFmpeg takes "a:b.mp4" for an address.
    return av.open(str(path.absolute()), "r", **_ANY_TAGS)


def _video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    stream = container.streams.best("video")
    decoder = stream.codec_context if isinstance(stream, av.VideoStream) else None
    if not isinstance(stream, av.VideoStream) or decoder is None or not decoder.width * decoder.height:
        check_memory(0, str(path))
        raise InputError(f"{path} is not a video that can be read: it has no pictures, or is truncated or damaged")
    check_size(decoder.width, decoder.height, str(path))
    return stream


def _frame_rate(stream: av.VideoStream) -> float:
    rate = float(stream.guessed_rate or 0)
    return rate if 0 < rate <= _HIGHEST_RATE else _USUAL_RATE


@contextmanager
def _ffmpeg_log() -> Iterator[Log]:
    """Collects this thread's warnings from FFmpeg. The log's settings are the whole process's, and are put back."""
    with _LOG_LOCK, av.logging.Capture() as log:
        level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.WARNING)
        av.logging.set_skip_repeated(False)
        try:
            yield log
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skip_repeated)


def _is_whole(container: InputContainer, stream: av.VideoStream, log: Log, path: Path, max_frames: int) -> bool:
    """Reads the file to its end without decoding it, and looks for every sign of a cut."""
    kind = container.format.name.split(",")[0]
    stated_seconds = 0.0  # other formats' durations are estimates, or end with the last frame that is there
    if kind == "avi":
        stated_seconds = float(stream.frames * (stream.time_base or 0))
    elif kind == "flv":
        stated_seconds = (container.duration or 0) / av.time_base
    too_long = InputError(f"{path} is longer than the limit of {max_frames:,} frames")
    if stream.frames * _USUAL_RATE / max(float(stream.average_rate or 0), _USUAL_RATE) > max_frames:
        raise too_long

    count, seconds, last = 0, 0.0, None
    group: list[av.Packet] = []  # the packets since the last keyframe
    previous_group: list[av.Packet] = []
    for packet in container.demux():
        if not packet.size:
            continue
        if packet.dts is not None:
            seconds = max(seconds, float(max(packet.dts, packet.pts or 0) * packet.time_base))
        if packet.stream_index != stream.index:
            continue
        count, last = count + 1, packet
        if count > max_frames:
            raise too_long
        if packet.is_keyframe:
            previous_group, group = group, []
        if kind not in _SIZED_FORMATS and len(group) < _LONGEST_GROUP:
            group.append(packet)

    if last is None or any(_CUT.search(message) for _, _, message in log) or not _ends_properly(path, kind, stream):
        return False
    if seconds + 1 / _frame_rate(stream) + _MISSING_SECONDS < stated_seconds:
        return False
    if stream.codec_context.name != "rawvideo" and not any(bytes(last)):  # a download that reserved its space
        return False
    if not group or group[-1] is not last:
        return True
    return _last_frame_decodes(stream, group if len(group) > _REORDERED_FRAMES else previous_group + group, log)


def _ends_properly(path: Path, kind: str, stream: av.VideoStream) -> bool:
    """Checks the file's end in the containers whose cuts FFmpeg may pass over in silence."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(size - _END_BYTES, 0))
        end = file.read()
    if kind == "mov":  # the index says where the last frame lies
        return all(entry.pos + entry.size <= size for entry in stream.index_entries[-1:])
    if kind == "mpegts":  # packets of 188 bytes, or 204 with error correction, which start with "G"
        return b"G" in (end[-188:-187], end[-204:-203])
    if kind == "ogg":  # the last page has the end-of-stream flag, and all the segments that it lists
        page = end[end.rfind(b"OggS\0") :]
        return len(page) > 26 and page[5] & 4 > 0 and len(page) >= 27 + page[26] + sum(page[27 : 27 + page[26]])
    if kind == "asf":  # the header states the file's size, or 0
        return int.from_bytes(start.partition(_ASF_FILE_PROPERTIES)[2][24:32], "little") <= size
    return True


def _last_frame_decodes(stream: av.VideoStream, packets: list[av.Packet], log: Log) -> bool:
    """In a format that states no sizes, a cut shows only as a last frame that the decoder cannot finish."""
    stream.codec_context.thread_count = 1  # so that its errors reach this thread's log
    for packet in packets[:-1]:
        with suppress(av.InvalidDataError):  # a recording may start between keyframes
            stream.decode(packet)
    usual = set(log)  # some cameras draw the same complaint on every frame
    frames = stream.decode(packets[-1]) + stream.decode(None)
    complained = any(level <= av.logging.ERROR for level, _, _ in set(log) - usual)
    return not complained and not any(frame.is_corrupt for frame in frames)


def _shown_frames(container: InputContainer, stream: av.VideoStream, path: Path) -> Iterator[tuple[np.ndarray, float]]:
    stream.codec_context.thread_type = "AUTO"
    packets = dropwhile(lambda packet: not packet.is_keyframe, container.demux(stream))
    aspect, converter = float(stream.sample_aspect_ratio or 1), VideoReformatter()
    matrix, clock = None, _Clock(_frame_rate(stream))
    try:
        for frame in (frame for packet in packets for frame in stream.decode(packet)):
            matrix = _display_matrix(frame) if matrix is None else matrix
            # One side is stretched, so that no detail is lost.
            width, height = round(frame.width * max(aspect, 1)), round(frame.height / min(aspect, 1))
            check_size(width, height, str(path))
            picture = converter.reformat(frame, width, height, "bgr24", interpolation="BICUBIC", threads=1)
            yield _upright(picture.to_ndarray(), matrix), clock.time_of(frame.time)
    finally:
        # Stops the decoding threads with the GIL released: they need it while another file's log is collected.
        stream.codec_context.flush_buffers()
    if matrix is None:
        raise InputError(f"{path} is not a video that can be read: it has no whole frame")


def _display_matrix(frame: av.VideoFrame) -> np.ndarray:
    """The rotation and flip tags, as the 2×2 matrix that takes a stored (x, y) row vector to a shown one."""
    tag = frame.side_data.get("DISPLAYMATRIX")
    return np.eye(2) if tag is None else np.frombuffer(bytes(tag), np.int32).reshape(3, 3)[:2, :2].astype(float)


def _upright(picture: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        picture, matrix = cv2.transpose(picture), matrix[::-1]
    if matrix[0, 0] < 0:
        picture = cv2.flip(picture, 1)
    if matrix[1, 1] < 0:
        picture = cv2.flip(picture, 0)
    return np.ascontiguousarray(picture)


class _Clock:
    """Gives frames their times, and counts at the frame rate wherever timestamps are missing, stuck or go back."""

    def __init__(self, rate: float) -> None:
        self._interval = 1 / rate
        self._seconds = -self._interval
        self._start: float | None = None
        self._highest = -math.inf

    def time_of(self, timestamp: float | None) -> float:
        if timestamp is not None and self._start is not None and timestamp > self._highest:
            self._seconds = max(self._seconds, timestamp - self._start)
        else:
            self._seconds += self._interval
        if timestamp is not None:
            self._start = timestamp - self._seconds if self._start is None else self._start
            self._highest = max(self._highest, timestamp)
        return self._seconds
