"""Knows which models have failed, and whether a network has been running for too long."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from edgefr.core.forks import restart_after_fork
from edgefr.models.manifest import Model

# How long a run of a network may take, far over what the slowest supported processor needs. Loading is not timed.
HUNG_SECONDS = 5.0
_SECONDS_PER_FURTHER_IMAGE = 2.0
_GRACE = 0.2  # of `HUNG_SECONDS`, that a run gets from when it is found to be overdue
_POLL_SECONDS = 0.01


class Network(NamedTuple):
    """A model is loaded once for a frame's plan, and once for batches of crops. Either may fail alone."""

    model: Model
    for_crops: bool = False


@dataclass
class _Run:
    began: float
    allowed: float  # seconds
    found_overdue: float | None = None  # when that was first noticed


class Health:
    """Shared by all the pipelines of one backend. A network has a fault until that same network works again."""

    def __init__(self) -> None:
        self._faults: dict[Network, str] = {}
        self._runs: dict[int, _Run] = {}  # by thread
        restart_after_fork(self)

    def restart(self) -> None:
        self._runs = {}

    def note_failure(self, networks: Iterable[Network], cause: str) -> None:
        for network in networks:
            self._faults[network] = cause

    def note_success(self, networks: Iterable[Network]) -> None:
        if self._faults:
            for network in networks:
                self._faults.pop(network, None)

    def faults(self) -> dict[Network, str]:
        """Returns the cause of each fault."""
        return self._faults.copy()

    @contextmanager
    def timing(self, images: int = 1) -> Iterator[None]:
        """Goes around one run on the device, for the watchdog."""
        thread = threading.get_ident()
        self._runs[thread] = _Run(time.monotonic(), HUNG_SECONDS + _SECONDS_PER_FURTHER_IMAGE * (images - 1))
        try:
            yield
        finally:
            self._runs.pop(thread, None)

    def hang(self) -> str | None:
        """Says so if a run is overdue. It first waits a moment, since the whole process may have been paused."""
        for thread, run in self._runs.copy().items():
            if time.monotonic() - run.began > run.allowed:
                run.found_overdue = run.found_overdue or time.monotonic()
                while self._runs.get(thread) is run and time.monotonic() < run.found_overdue + _GRACE * HUNG_SECONDS:
                    time.sleep(_POLL_SECONDS)
                if self._runs.get(thread) is run:
                    return f"a network has given no answer for {time.monotonic() - run.began:.0f} seconds"
        return None
