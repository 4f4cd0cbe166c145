"""Watches a stream of frames: which are new evidence, and whether the camera has frozen or stalled."""

from __future__ import annotations

from collections import OrderedDict
from functools import lru_cache

import numpy as np
import xxhash

from edgefr.media.frames import Frame, Layout

_ROWS, _COLUMNS = 72, 96  # of the pixels that are sampled, whatever the frame's size
_OVERLAY_ROWS = 18  # of them: clocks and captions may cover a quarter of the frame's height
_FEATURE_LEVELS = 12  # between neighbouring samples, which a covered lens does not reach
_NOISY_SHARE = 0.15  # of the pixels, that sensor noise changes at least
_NOISY_FRAMES = 8  # in a row. A keyframe changes as many pixels, but only once
_LARGE_LEVELS, _LARGE_SHARE = 12, 0.4  # new content has this share of large changes, and compression far less
_HUGE_LEVELS = 40  # compression changes next to no sample by this much,
_HUGE_SHARE = 0.03  # and someone who steps into view changes more than this share
_EDGE_LEVELS = 8  # the least slope that shows a movement
_REGIONS = 3  # along each side, that are tested for movement
_REGION_OF_SAMPLE = (
    np.arange(_REGIONS**2).reshape(_REGIONS, -1).repeat(_ROWS // _REGIONS, 0).repeat(_COLUMNS // _REGIONS, 1)
)
_MOVED = 5  # standard deviations above chance


class StreamMonitor:
    """Says of each frame of one stream whether it is new evidence, and for how long there has been none.

    A frame is new if, outside the rows where an overlay may tick, it has a sensor's noise, new content or
    movement. Compressing a frozen picture again changes it too, but little, in bursts and in no common direction.
    A featureless picture, as from a covered lens, may repeat itself on a working camera, and is never frozen.

    Attributes:
        frozen_seconds: The time since the last new frame. An empty scene whose noise an encoder has removed counts
            as frozen, so this shows a fault only while a face is in view.
        identical_seconds: The time for which every frame has been an exact copy of an earlier one.
        repeating: Whether the last frame was a repeat, and not a featureless one.
        new_frames: How many frames were new.
    """

    def __init__(self, frozen_after: float = 2, stalled_after: float = 3, memory: int = 50_000) -> None:
        """Times are in seconds. `memory` is the number of pictures that are remembered, and so the longest loop."""
        self._frozen_after, self._stalled_after = frozen_after, stalled_after
        self._waiting_since = 0.0  # for the next frame
        self.frozen_seconds = self.identical_seconds = 0.0
        self.repeating, self.new_frames = False, 0
        self._memory = memory
        self._digests: OrderedDict[int, None] = OrderedDict()
        self._previous = np.empty(0, np.int16)  # the last frame's green samples
        self._evidence = np.empty(0, np.int16)  # the last new frame's samples, in colour
        self._noisy_frames = _NOISY_FRAMES
        self._new_at = self._different_at = 0.0

    def wait_from(self, seconds: float) -> None:
        """Counts the wait for the next frame from this time, and not from the last frame."""
        self._waiting_since = seconds

    def stall(self, seconds: float) -> str | None:
        """Says so if, by this time, no frame has come for too long."""
        silence = seconds - self._waiting_since
        return f"no frame came for {silence:.0f} seconds" if silence > self._stalled_after else None

    def is_frozen(self, face_in_view: bool) -> bool:
        """An empty scene may be still, so without a face only exact copies count."""
        return (self.frozen_seconds if face_in_view else self.identical_seconds) >= self._frozen_after

    def was_frozen_all_along(self, face_in_view: bool, unsettled: int) -> bool:
        """For a stream that ends too soon for `is_frozen`.

        An encoder may take up to `unsettled` frames to settle on a picture that is frozen under an overlay.
        """
        few = self.new_frames <= (unsettled if self.frozen_seconds > self.identical_seconds else 1)
        return few and self.repeating and (face_in_view or self.identical_seconds > 0)

    def is_new(self, frame: Frame, seconds: float) -> bool:
        """Takes the stream's next frame, and its time."""
        self._waiting_since, colours = seconds, frame.read(_grid(frame.layout))
        digest, sample = xxhash.xxh3_64_intdigest(colours.data), colours[..., 1].astype(np.int16)
        different = digest not in self._digests
        new = different and self._has_changed(frame, colours, sample)
        if different:
            self._digests[digest], self._previous = None, sample
            if len(self._digests) > self._memory:
                self._digests.popitem(last=False)
        if new:
            self._evidence, self.new_frames = colours.astype(np.int16), self.new_frames + 1
        self.repeating = not new and _has_features(sample)
        if not self.repeating:
            self._new_at = seconds
        if different or not self.repeating:
            self._different_at = seconds
        self.frozen_seconds, self.identical_seconds = seconds - self._new_at, seconds - self._different_at
        return new

    def _has_changed(self, frame: Frame, colours: np.ndarray, sample: np.ndarray) -> bool:
        if not self.new_frames:
            return True
        changed = np.sort((sample != self._previous).sum(axis=1))[:-_OVERLAY_ROWS]
        self._noisy_frames = self._noisy_frames + 1 if changed.mean() > _NOISY_SHARE * _COLUMNS else 0
        if self._noisy_frames >= _NOISY_FRAMES:
            return True
        # Against the last new frame, so that a slow movement adds up.
        change = colours - self._evidence
        size = np.abs(change).reshape(_ROWS, -1)
        overlay = np.argsort(size.max(axis=1))[-_OVERLAY_ROWS:]
        change[overlay] = size[overlay] = 0
        mostly_large = np.count_nonzero(size > _LARGE_LEVELS) > _LARGE_SHARE * np.count_nonzero(size) + _COLUMNS // 8
        if mostly_large or np.count_nonzero(size > _HUGE_LEVELS) > _HUGE_SHARE * size.size:
            self._noisy_frames = _NOISY_FRAMES  # new content starts as a new stream does
            return True
        return _has_moved(frame, change[..., 1])


def _slope_step(height: int, width: int) -> int:
    """Returns how many pixels to each side a slope is measured over. A larger frame has softer edges."""
    return max(1, min(height, width) // 240)


@lru_cache(maxsize=8)
def _grid(layout: Layout) -> np.ndarray:
    """Returns the offsets of the sampled pixels, which leave room for a slope at the frame's edges."""
    height, width = layout.height, layout.width
    margin = _slope_step(height, width)
    rows = np.linspace(margin, height - 1 - margin, _ROWS, dtype=np.intp)
    return layout.offsets(rows[:, None], np.linspace(margin, width - 1 - margin, _COLUMNS, dtype=np.intp))


def _has_features(sample: np.ndarray) -> bool:
    """Tests for contrast in more rows than an overlay has."""
    return bool(np.count_nonzero(np.abs(np.diff(sample)).max(axis=1) > _FEATURE_LEVELS) > _OVERLAY_ROWS)


def _has_moved(frame: Frame, change: np.ndarray) -> bool:
    """Tests whether the edges of any region have shifted one way.

    A shift changes each pixel in proportion to the picture's slope there, so the two signs agree throughout the
    region, or differ throughout. Under noise they agree as often as not.
    """
    layout, step = frame.layout, _slope_step(frame.height, frame.width)
    changed = np.flatnonzero(change != 0)
    brighter, regions = change.take(changed) > 0, _REGION_OF_SAMPLE.take(changed)
    centres = _grid(layout).take(3 * changed + 1)
    for stride in (step * layout.full.across, step * layout.full.down):  # to the right, and down
        slope = frame.read(centres + stride).astype(np.int16) - frame.read(centres - stride)
        edges = np.flatnonzero(np.abs(slope) > _EDGE_LEVELS)
        ballots = 2 * regions.take(edges) + ((slope > 0) == brighter).take(edges)
        differ, agree = np.bincount(ballots, minlength=2 * _REGIONS**2).reshape(-1, 2).T
        if ((agree - differ) ** 2 > _MOVED**2 * (agree + differ)).any():
            return True
    return False
