"""Labelled clips from a site's own camera, for fine-tuning and calibration."""

from __future__ import annotations

import itertools
import re
import time
import uuid
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from edgefr.core.errors import InputError, NoFaceError
from edgefr.core.files import replacing
from edgefr.engine.pipeline import Pipeline
from edgefr.media.sources import Source, read_frames
from edgefr.tools.evaluate.pad_lists import FOLDER_LIST, Presentation, read_presentations, video_of, write_presentations

FPS = 10  # neighbouring frames add little but size
MAX_SECONDS = 120
_WAIT_SECONDS = 30  # for the first face


def record_clip(
    pipeline: Pipeline, source: Source, folder: Path, subject: str, species: str, seconds: float
) -> tuple[Path, int]:
    """Adds a lossless clip of the frames with a face to `folder` and its list. An empty `species` is bona fide.

    The time counts from the first face. Returns the clip and its number of frames.
    """
    for name in (subject, species or "none"):
        if not re.fullmatch(r"\w[\w .-]{0,59}", name):
            raise InputError(
                f"expected a subject or species of up to 60 letters, digits, spaces, . and -, got {name!r}"
            )
    if not 0 < seconds <= MAX_SECONDS:
        raise InputError(f"expected over 0 and up to {MAX_SECONDS} seconds, got {seconds}")
    listing = folder / FOLDER_LIST
    if listing.exists():
        read_presentations(listing, both_classes=False)  # a fault in it should not cost the person a recording
    place = folder / "attack" / species if species else folder / "bonafide"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    place.mkdir(parents=True, exist_ok=True)
    path, count = place / f"{subject}-{uuid.uuid4().hex[:8]}.mkv", 0
    with replacing(path, private=True) as draft, closing(_faces(pipeline, source, seconds)) as frames:
        first = next(frames)
        size = first.shape[1::-1]
        writer = cv2.VideoWriter(str(draft.absolute()), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"FFV1"), FPS, size)
        try:
            for frame in itertools.chain([first], frames):
                writer.write(frame)
                count += 1
        finally:
            writer.release()
        # OpenCV's writer reports no failure, not even a full disk.
        if _readable_frames(draft) != count:
            raise InputError(f"cannot write {path}: the disk is full, or the frames change size")
    item = Presentation(path, bool(species), species.casefold(), subject, video_of(path), "")
    write_presentations(listing, [*(read_presentations(listing, both_classes=False) if listing.exists() else ()), item])
    return path, count


def _readable_frames(video: Path) -> int:
    try:
        return sum(1 for _ in read_frames(video))
    except InputError:
        return 0


def _faces(pipeline: Pipeline, source: Source, seconds: float) -> Generator[np.ndarray, None, None]:
    start, kept = None, 0
    with closing(read_frames(source, pipeline.settings.camera)) as frames:
        opened = None
        for frame, timestamp in frames:
            now = time.monotonic() if timestamp is None else timestamp
            opened = now if opened is None else opened
            if now - opened > _WAIT_SECONDS if start is None else now - start >= seconds:
                break
            if (start is None or (now - start) * FPS >= kept) and pipeline.locate(frame) is not None:
                start = now if start is None else start
                kept = int((now - start) * FPS) + 1
                yield pipeline.reduce(frame, max(frame.width, frame.height))  # whole, but upright and BGR
    if start is None:
        raise NoFaceError("no face was seen, so nothing was recorded")
