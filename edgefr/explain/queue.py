"""Explanations that are made after the verdict, in the gaps between later frames."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Literal

from edgefr.core.errors import EdgefrError
from edgefr.core.forks import restart_after_fork
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scheduler import Priority, Scheduler
from edgefr.explain.influence import Explanation

QUEUE_LENGTH = 8

Explainer = Callable[[Pipeline], Explanation]
Status = Literal["queued", "done", "skipped", "failed"]

_log = logging.getLogger("edgefr")


class QueuedExplanation:
    """One decision's explanation. The scheduler makes it in the background, unless someone asks for it first."""

    def __init__(
        self, decision: str, explainer: Explainer | None = None, queue: ExplanationQueue | None = None
    ) -> None:
        self.decision, self._explainer, self._queue = decision, explainer, queue
        self.status: Status = "queued"
        self.value: Explanation | None = None
        self.error: str | None = None
        self.seconds = 0.0  # from its start to its end, with any waits for frames
        self._process, self._started = os.getpid(), 0.0
        self._future: Future[Explanation] | None = None
        self._readers, self._hurry, self._settled = threading.Lock(), threading.Event(), threading.Event()

    def start(self, scheduler: Scheduler) -> Future[Explanation]:
        self._future = started = scheduler.submit(self._explain, self._hurry)
        started.add_done_callback(lambda future: None if future.cancelled() else self._settle(future.result))
        return started

    def get(self) -> Explanation | None:
        """Waits for it. One that has not begun, or was skipped, is made on this thread."""
        if self._process != os.getpid():  # in a forked child, no thread is making it
            self._process, self._future, self._readers = os.getpid(), None, threading.Lock()
        self._hurry.set()
        with self._readers:
            future = self._future
            if future is not None and not future.cancel():
                self._settled.wait()
            elif self._explainer is not None:
                self._settle(self._explain_here)
        return self.value

    def _explain_here(self) -> Explanation:
        assert self._queue is not None
        with self._queue.scheduler.lend(Priority.REQUEST) as pipeline:
            return self._explain(pipeline)

    def _explain(self, pipeline: Pipeline) -> Explanation:
        assert self._explainer is not None
        self._started = time.monotonic()
        return self._explainer(pipeline)

    def _settle(self, result: Callable[[], Explanation]) -> None:
        """Takes the result or the error, lets go of the faces, and tells the queue's listeners."""
        assert self._queue is not None
        try:
            self.value, self.status = result(), "done"
        except Exception as error:  # the verdict has been given, and stands
            self.error, self.status = str(error), "failed"
            _log.warning("decision %s has no explanation: %s", self.decision, error)
        self._explainer, self.seconds = None, time.monotonic() - self._started
        try:
            self._queue.announce(self)
        finally:
            self._future = None
            self._settled.set()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a decision holds the finished explanation."""
        return QueuedExplanation, (self.decision,), {"value": self.get(), "status": self.status, "error": self.error}


class ExplanationQueue:
    """Bounds the explanations that wait. `listeners` hear of each that is done, skipped or failed."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.listeners: list[Callable[[QueuedExplanation], None]] = []
        self.restart()
        restart_after_fork(self)

    def restart(self) -> None:
        self._room = threading.Semaphore(QUEUE_LENGTH)

    def submit(self, decision: str, explainer: Explainer) -> QueuedExplanation:
        queued, room = QueuedExplanation(decision, explainer, self), self._room
        if room.acquire(blocking=False):
            with suppress(RuntimeError):  # Python is exiting
                queued.start(self.scheduler).add_done_callback(lambda _: room.release())
                return queued
        queued.status = "skipped"
        self.announce(queued)
        return queued

    def announce(self, queued: QueuedExplanation) -> None:
        for listener in self.listeners:
            try:
                listener(queued)
            except EdgefrError as error:
                _log.warning("decision %s's explanation is lost: %s", queued.decision, error)
