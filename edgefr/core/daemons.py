"""A pool of threads that Python does not wait for at its exit, for work that may never end."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class DaemonPool:
    """It starts a thread whenever none is idle, so no job waits behind one that hangs."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._idle: list[_Worker] = []
        self._workers: list[_Worker] = []
        self._dismiss = weakref.finalize(self, _dismiss, self._workers)
        self._dismiss.atexit = False  # work that is finished at the exit still needs them

    def submit(self, job: Callable[[], T], future: Future[T]) -> None:
        """`future` gets the job's result. The caller makes it, so that not even Ctrl-C can lose track of the job."""
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = _Worker(self._name, self._idle)
            worker.start()
            self._workers.append(worker)
        worker.jobs.put((job, future))

    def close(self) -> None:
        """Waits for the idle threads to end. A busy one ends after its job."""
        idle = []
        while self._idle:
            idle.append(self._idle.pop())
        self._dismiss()
        for worker in idle:
            worker.join()


class _Worker(threading.Thread):
    def __init__(self, name: str, idle: list[_Worker]) -> None:
        super().__init__(name=name, daemon=True)
        self.jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._idle = idle

    def run(self) -> None:
        while self._do_next_job():
            pass

    def _do_next_job(self) -> bool:
        """It is a call of its own so that a waiting thread holds nothing of its last job, such as a face."""
        if (next_job := self.jobs.get()) is None:
            return False
        job, future = next_job
        if not future.set_running_or_notify_cancel():
            self._idle.append(self)
            return True
        try:
            settle = partial(future.set_result, job())
        except BaseException as error:
            settle = partial(future.set_exception, error)
        self._idle.append(self)  # first, so that the caller's next job finds this thread
        settle()
        return True


def _dismiss(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.jobs.put(None)
