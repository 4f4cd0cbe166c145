"""The pictures of cases that wait for an officer. They are in memory only, and go when the case is reviewed."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping

import numpy as np

from edgefr.service import limits

Pictures = Mapping[str, np.ndarray]


class HeldPictures:
    def __init__(self) -> None:
        self._cases: dict[str, tuple[Pictures, float]] = {}  # oldest first, with the time at which each was added
        self._lock = threading.Lock()

    def hold(self, decision: str, pictures: Pictures) -> None:
        with self._lock:
            self._cases[decision] = pictures, time.monotonic()
        self.expire()

    def get(self, decision: str) -> Pictures:
        return self._cases.get(decision, ({}, 0))[0]

    def release(self, decision: str) -> None:
        with self._lock:
            self._cases.pop(decision, None)

    def expire(self) -> None:
        """Drops the oldest cases while they are too many, or too old."""
        with self._lock:
            oldest = time.monotonic() - limits.HELD_SECONDS
            while self._cases:
                name, (_, added) = next(iter(self._cases.items()))
                if len(self._cases) <= limits.HELD_CASES and added > oldest:
                    return
                del self._cases[name]
