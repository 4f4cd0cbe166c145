"""A list of the CPU's launches, which one call then runs. It is to the CPU what a CUDA graph is to a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from edgefr import _native
from edgefr.core.results import Timings
from edgefr.ops.device import Buffer, Work

# Launch::Operation
_OPERATIONS = ("letterbox", "glance", "choose_face", "white_balance", "crop", "network", "measure_face", "rough_scores")
_LAUNCH = _native.layouts["launch"]

Run = Callable[[int, int], None]  # takes the address and the number of some launches


class NotRecordableError(Exception):
    """The work does more than launch."""


class Recording:
    def __init__(self) -> None:
        self._launches: list[tuple[int, int, int, int, float]] = []
        self._parameters: list[np.ndarray] = []
        self._timed: list[tuple[Timings, str, slice]] = []
        self._condition = self._branch = 0

    def add(self, operation: str, parameters: np.ndarray) -> None:
        """`parameters` are read at each replay, and not copied."""
        assert parameters.dtype == _native.layouts[operation]
        self._parameters.append(parameters)
        self._launches.append((_OPERATIONS.index(operation), parameters.ctypes.data, self._condition, self._branch, 0))

    @contextmanager
    def timed(self, timings: Timings, stage: str) -> Iterator[None]:
        """Each replay adds the time of the launches inside to that stage's, unless they were skipped."""
        start = len(self._launches)
        yield
        self._timed.append((timings, stage, slice(start, len(self._launches))))

    @contextmanager
    def only_if(self, count: Buffer) -> Iterator[None]:
        assert not self._condition
        self._condition = count.pointer
        yield
        self._condition = 0

    def branches(self, works: Sequence[Work]) -> None:
        assert not self._branch
        for self._branch, work in enumerate(works, 1):
            work()
        self._branch = 0

    def finish(self) -> Callable[[Run], None]:
        launches = np.array(self._launches, _LAUNCH)
        address, milliseconds = launches.ctypes.data, launches["milliseconds"]

        def replay(run: Run) -> None:
            run(address, len(launches))
            times = milliseconds.tolist()
            for timings, stage, span in self._timed:
                if (spent := sum(times[span])) >= 0:
                    timings[stage] = timings.get(stage, 0) + spent

        return replay
