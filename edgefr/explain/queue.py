"""Explanations that are made after the verdict, in the gaps between later frames."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from edgefr.core.errors import EdgefrError
from edgefr.engine.pipeline import Pipeline
from edgefr.explain.influence import Explanation

QUEUE_LENGTH = 8

Make = Callable[[Pipeline], Explanation]
Status = Literal["queued", "done", "skipped", "failed"]


class Pending:
    """One decision's explanation. Whoever asks for it first, its reader or the queue, makes it."""

    def __init__(self, decision: str, work: tuple[Make, ExplanationQueue] | None) -> None:
        self.decision, self._work = decision, work
        self.status: Status = "queued"
        self.value: Explanation | None = None
        self.error: str | None = None
        self.seconds = 0.0  # from its start to its end, with any waits for frames
        self._lock, self._hurry = threading.Lock(), threading.Event()

    def get(self) -> Explanation | None:
        self._hurry.set()
        self.make()
        return self.value

    def make(self) -> None:
        with self._lock:
            if self._work is None:
                return
            (make, queue), start = self._work, time.monotonic()
            try:
                self.value, self.status = make(queue.pipeline.yielding(self._hurry)), "done"
            except EdgefrError as error:
                self.error, self.status = str(error), "failed"
                logging.getLogger("edgefr").warning("decision %s has no explanation: %s", self.decision, error)
            self._work, self.seconds = None, time.monotonic() - start
            queue.announce(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a decision holds the finished explanation."""
        return Pending, (self.decision, None), {"value": self.get(), "status": self.status, "error": self.error}


class ExplanationQueue:
    """`listeners` hear of each explanation that is done, skipped or failed."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.listeners: list[Callable[[Pending], None]] = []
        self._worker = ThreadPoolExecutor(1, "edgefr explanations")  # Python waits for its queue before it exits
        self._room = threading.Semaphore(QUEUE_LENGTH)

    def submit(self, decision: str, make: Make) -> Pending:
        pending = Pending(decision, (make, self))
        if self._room.acquire(blocking=False):
            try:
                self._worker.submit(pending.make).add_done_callback(lambda _: self._room.release())
                return pending
            except RuntimeError:  # closed
                self._room.release()
        pending.status = "skipped"
        self.announce(pending)
        return pending

    def announce(self, pending: Pending) -> None:
        for listener in self.listeners:
            try:
                listener(pending)
            except EdgefrError as error:  # the verdict has been given, and stands
                logging.getLogger("edgefr").warning("decision %s's explanation is lost: %s", pending.decision, error)

    def close(self) -> None:
        """Waits for those that are queued."""
        self._worker.shutdown()
