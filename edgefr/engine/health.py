"""Knows which models have failed, and whether a network has been running for too long."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from edgefr.core.forks import restart_after_fork
from edgefr.models.manifest import Model

# How long a run of a network may take, far over what the slowest supported processor needs. Loading is not timed.
HUNG_SECONDS = 5.0
_SECONDS_PER_FURTHER_IMAGE = 2.0


class Health:
    """Shared by all the pipelines of one backend. A model has a fault until that same model works again."""

    def __init__(self) -> None:
        self._faults: dict[Model, str] = {}
        self._runs: dict[int, tuple[float, float]] = {}  # by thread: when its run began, and how long it may take
        restart_after_fork(self)

    def restart(self) -> None:
        self._runs = {}

    def note_failure(self, models: Iterable[Model], cause: str) -> None:
        for model in models:
            self._faults[model] = cause

    def note_success(self, models: Iterable[Model]) -> None:
        if self._faults:
            for model in models:
                self._faults.pop(model, None)

    def faults(self) -> dict[Model, str]:
        """Returns the cause of each model's fault."""
        return self._faults.copy()

    @contextmanager
    def timing(self, images: int = 1) -> Iterator[None]:
        """Goes around one run on the device, for the watchdog."""
        thread = threading.get_ident()
        self._runs[thread] = time.monotonic(), HUNG_SECONDS + _SECONDS_PER_FURTHER_IMAGE * (images - 1)
        try:
            yield
        finally:
            self._runs.pop(thread, None)

    def hang(self) -> str | None:
        """Says so if a run has not ended in its time."""
        now = time.monotonic()
        for began, allowed in self._runs.copy().values():
            if now - began > allowed:
                return f"a network has given no answer for {now - began:.0f} seconds"
        return None
