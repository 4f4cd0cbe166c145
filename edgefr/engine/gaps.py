"""Finds the gaps between frames, so that background work slows no traveller. Times are in seconds."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_GAP = 0.2  # a longer one was between travellers, and says nothing of the next
_OVERDUE = 0.05  # a frame this late is not coming
_QUIET = 1.0  # with no frame for this long, work on photos says nothing of one to come
_LEAST_SHARE = 1 / 25  # of the time, which background work takes even when there are no gaps
_POLL = 0.002


class GapFinder:
    """Learns the pace of the work that someone is waiting for, and tells background work when it fits in between."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active, self._ended, self._gap, self._last_frame = 0, 0.0, 0.0, -math.inf

    @contextmanager
    def busy(self, with_frame: bool) -> Iterator[None]:
        """Goes around the work on a frame, or on a photo."""
        with self._lock:
            gap = 0 if self._active else time.monotonic() - self._ended
            self._active, self._gap = self._active + 1, gap if gap < _LONGEST_GAP else 0
        try:
            yield
        finally:
            with self._lock:
                self._active, self._ended = self._active - 1, time.monotonic()
                self._last_frame = self._ended if with_frame else self._last_frame

    def wait_for_gap(self, needed: float, hurry: threading.Event) -> None:
        """Returns when work of `needed` seconds should end before the next frame, or when `hurry` is set."""
        latest = time.monotonic() + needed / _LEAST_SHARE
        while (now := time.monotonic()) < latest:
            idle = now - self._ended
            fits, gone = idle + 1.5 * needed < self._gap, idle > self._gap + _OVERDUE or now - self._last_frame > _QUIET
            if not self._active and (fits or gone):
                return
            if hurry.wait(_POLL):
                return
