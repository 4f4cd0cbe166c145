"""Explanations that are made after the verdict, in the gaps between later frames."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from edgefr.core.forks import restart_after_fork
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scheduler import Priority, Scheduler
from edgefr.explain.influence import Explanation

QUEUE_LENGTH = 8

Explainer = Callable[[Pipeline], Explanation]
Status = Literal["queued", "done", "skipped", "failed"]

_log = logging.getLogger("edgefr")


class QueuedExplanation:
    """One decision's explanation. It is made in the background, unless someone asks for it first."""

    def __init__(
        self, decision: str, explainer: Explainer | None = None, queue: ExplanationQueue | None = None
    ) -> None:
        self.decision, self._explainer, self._queue = decision, explainer, queue
        self.status: Status = "queued"
        self.value: Explanation | None = None
        self.error: str | None = None
        self.seconds = 0.0  # from its start to its end, with any waits for frames
        self._process = os.getpid()
        self._making = threading.RLock()  # held until the listeners have heard, who may read it too
        self._hurry = threading.Event()

    def get(self) -> Explanation | None:
        """Waits for it. One that has not begun, or was skipped, is made now, unless its verifier is closed."""
        if self._process != os.getpid():  # in a forked child, no thread is making it
            self._process, self._making = os.getpid(), threading.RLock()
        self._hurry.set()
        self.make(Priority.REQUEST)
        return self.value

    def make(self, priority: Priority) -> None:
        """Makes it, lets go of the faces and tells the listeners, unless that is done already."""
        with self._making:
            explainer, queue = self._explainer, self._queue
            if explainer is None or queue is None or queue.scheduler.closed:
                return
            started = time.monotonic()
            try:
                self.value = queue.scheduler.run(priority, explainer, self._hurry)
                self.status = "done"
            except Exception as error:  # the verdict has been given, and stands
                self.error, self.status = str(error), "failed"
                _log.warning("decision %s has no explanation: %s", self.decision, error)
            self._explainer = None
            self.seconds = time.monotonic() - started
            queue.announce(self)

    def announce_if_skipped(self) -> None:
        with self._making:
            if self.status == "skipped" and self._queue is not None:
                self._queue.announce(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a decision holds the finished explanation."""
        return QueuedExplanation, (self.decision,), {"value": self.get(), "status": self.status, "error": self.error}


class ExplanationQueue:
    """Bounds the explanations that wait. `listeners` hear of each that is done, skipped or failed.

    No listener is called on a verdict's path, since one may be slow: the log is one of them.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.listeners: list[Callable[[QueuedExplanation], None]] = []
        self.restart()
        restart_after_fork(self)

    def restart(self) -> None:
        self._waiting: set[QueuedExplanation] = set()
        # Python waits for their queues before it exits.
        self._maker = ThreadPoolExecutor(1, "edgefr explanations")
        self._announcer = ThreadPoolExecutor(1, "edgefr announcements")

    def prepare(self, decision: str, explainer: Explainer) -> QueuedExplanation:
        """Returns an explanation for `start`. Its status, which the decision's record gives, says if there is room."""
        queued = QueuedExplanation(decision, explainer, self)
        if len(self._waiting) >= QUEUE_LENGTH:
            queued.status = "skipped"
        return queued

    def start(self, queued: QueuedExplanation) -> None:
        try:
            if queued.status == "skipped":
                self._announcer.submit(queued.announce_if_skipped)
            else:
                self._waiting.add(queued)
                self._maker.submit(queued.make, Priority.BACKGROUND)
        except RuntimeError:  # Python is exiting, or the verifier is closing
            queued.status = "skipped"
            self.announce(queued)

    def announce(self, queued: QueuedExplanation) -> None:
        self._waiting.discard(queued)
        for listener in self.listeners:
            try:
                listener(queued)
            except Exception as error:  # the other listeners still hear of it
                _log.warning("a listener failed on the explanation of decision %s: %r", queued.decision, error)

    def close(self) -> None:
        """Finishes the explanations that wait."""
        self._maker.shutdown()
        self._announcer.shutdown()
