"""Housekeeping, whose failures no caller waits to hear of. So they are logged as warnings."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_log = logging.getLogger("edgefr")


@dataclass
class Attempt:
    fault: str | None = None


class Chores:
    """Logs a chore's failure once, and again only after it has changed or the chore has worked."""

    def __init__(self) -> None:
        self._faults: dict[str, str | None] = {}  # of each chore's latest attempt

    @contextmanager
    def doing(self, name: str) -> Iterator[Attempt]:
        """Goes around one attempt, and lets no exception out."""
        attempt = Attempt()
        try:
            yield attempt
        except Exception as error:
            attempt.fault = str(error) or type(error).__name__
            if attempt.fault != self._faults.get(name):
                _log.warning("%s failed: %s", name, attempt.fault)
        self._faults[name] = attempt.fault


class Housekeeping:
    """Runs a job now and then on a thread of its own, so that whoever notices that it is due does not wait for it.

    The job is given an event that asks it to stop.
    """

    def __init__(self, period: float) -> None:
        self._period = period
        self._due = 0.0
        self._thread: threading.Thread | None = None
        self.stop = threading.Event()

    def run_now(self, job: Callable[[threading.Event], None]) -> None:
        """Runs it on this thread."""
        self._due = time.monotonic() + self._period
        job(self.stop)

    def start_if_due(self, job: Callable[[threading.Event], None]) -> None:
        running = self._thread is not None and self._thread.is_alive()
        if time.monotonic() >= self._due and not running and not self.stop.is_set():
            self._due = time.monotonic() + self._period
            thread = threading.Thread(target=job, args=(self.stop,), name="edgefr housekeeping", daemon=True)
            with suppress(RuntimeError):  # Python is exiting
                thread.start()
                self._thread = thread

    def close(self) -> None:
        self.stop.set()
        if self._thread is not None:
            self._thread.join()
