"""A transaction's time."""

from __future__ import annotations

import numbers
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from edgefr.core.errors import InputError
from edgefr.decide.records import Moment

MAX_TIMESTAMP = 1e12  # either side of 0: far past Unix time, and a difference of two still resolves a millisecond


class Stamp(NamedTuple):
    """The times that a frame comes with."""

    seconds: float  # its timestamp, or else its arrival
    arrived: float  # by `time.monotonic`
    recorded: bool

    @classmethod
    def checked(cls, timestamp: float | None, arrived: float | None, recorded: bool) -> Stamp:
        now = time.monotonic()
        if timestamp is not None and not _is_number_up_to(timestamp, MAX_TIMESTAMP):
            raise InputError(f"expected a timestamp in seconds, within ±{MAX_TIMESTAMP:g}, got {timestamp!r}")
        if arrived is not None and not _is_number_up_to(arrived, now):
            raise InputError(f"expected arrived as an earlier value of time.monotonic(), got {arrived!r}")
        arrived = now if arrived is None else float(arrived)
        return cls(arrived if timestamp is None else float(timestamp), arrived, recorded)


def _is_number_up_to(value: float, highest: float) -> bool:
    return isinstance(value, float | numbers.Real) and -MAX_TIMESTAMP <= value <= highest


class Clock:
    """Counts the seconds from the first frame. Each frame sets it, and after a frame it runs on with the machine's."""

    def __init__(self) -> None:
        self.latest = Moment(0, 0, time.monotonic())  # of the latest frame
        self._start: float | None = None
        self._recorded = False
        self._excused = 0.0  # of the machine's time since the latest frame

    def set(self, stamp: Stamp) -> None:
        """Sets it by a new frame. It never goes back."""
        if self._start is None:
            self._start = stamp.seconds
        self.latest = Moment(max(self.latest.seconds, stamp.seconds - self._start), self.latest.frames, stamp.arrived)
        self._recorded = stamp.recorded
        self._excused = 0

    def count_frame(self) -> Moment:
        self.latest = self.latest._replace(frames=self.latest.frames + 1)
        return self.latest

    def now(self) -> Moment:
        machine_time = time.monotonic()
        passed = machine_time - self.latest.machine_time - self._excused
        return Moment(self.latest.seconds + passed, self.latest.frames, machine_time)

    def age(self, moment: Moment) -> float:
        """The seconds since a frame. Unless it is a recording's, no timestamp makes it younger than it really is."""
        now = self.now()
        stated = now.seconds - moment.seconds
        return stated if self._recorded else max(stated, now.machine_time - moment.machine_time)

    @contextmanager
    def networks_running(self) -> Iterator[None]:
        """A recording's result does not depend on how fast the machine is, so for one the clock stands still."""
        began = time.monotonic()
        yield
        if self._recorded:
            self._excused += time.monotonic() - began
