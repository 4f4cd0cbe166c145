"""Decides which work runs when. Each priority has pipelines of its own, so a frame only ever waits for other frames."""

from __future__ import annotations

import enum
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import TypeVar

from edgefr.backends.base import Backend, describe
from edgefr.core.errors import DeviceError
from edgefr.core.forks import FORK_GUARD, restart_after_fork
from edgefr.core.results import Origin
from edgefr.core.settings import Settings
from edgefr.engine.gaps import GapFinder
from edgefr.engine.pipeline import Pipeline
from edgefr.models.pack import Pack

T = TypeVar("T")


class Priority(enum.Enum):
    FRAME = "a traveller's frame; several run side by side"
    REQUEST = "a photo or an explanation that a caller is waiting for"
    BACKGROUND = "work that keeps to the gaps between the other two"


class _BackgroundPace:
    """What a background job calls between two steps. There is one such job at a time."""

    def __init__(self) -> None:
        self.gaps, self.hurry = GapFinder(), threading.Event()
        self.step_began = time.monotonic()

    def __call__(self) -> None:
        # The next step is taken to be like the last. A short one says little, and a very long one loaded a model.
        needed = min(max(time.monotonic() - self.step_began, 0.003), 0.1)
        FORK_GUARD.release()
        try:
            self.gaps.wait_for_gap(needed, self.hurry)
        finally:
            FORK_GUARD.acquire()
        self.step_began = time.monotonic()


class Scheduler:
    """Threads may share it. All its pipelines share the backend's weights."""

    def __init__(self, pack: Pack, backend: Backend, settings: Settings) -> None:
        self.pack, self.settings, self._backend = pack, settings, backend
        self.origin = Origin(pack=pack.name, backend=describe(backend))
        self._pace = _BackgroundPace()
        self._idle: dict[Priority, list[Pipeline]] = {priority: [] for priority in Priority}
        self.healthy = True  # false from a fault of the backend until its next success
        self.restart()
        restart_after_fork(self)

    def restart(self) -> None:
        device = self._backend.device
        counts = {
            Priority.FRAME: device.frames_at_once,
            Priority.REQUEST: device.requests_at_once,
            Priority.BACKGROUND: 1,
        }
        self._places = {priority: threading.Semaphore(count) for priority, count in counts.items()}
        self._pace.gaps = GapFinder()
        self._worker = ThreadPoolExecutor(1, "edgefr background")  # Python waits for its queue before it exits

    @contextmanager
    def lend(self, priority: Priority) -> Iterator[Pipeline]:
        """A pipeline that no other thread has meanwhile. Background work goes through `submit`."""
        background, idle = priority is Priority.BACKGROUND, self._idle[priority]
        with nullcontext() if background else self._pace.gaps.busy(priority is Priority.FRAME), self._places[priority]:
            try:
                pipeline = idle.pop()
            except IndexError:
                give_way = self._pace if background else None
                pipeline = Pipeline(self.pack, self._backend.on_new_stream(), self.settings, give_way)
            try:
                yield pipeline
                self.healthy = True
            except DeviceError:
                self.healthy = False
                raise
            finally:
                idle.append(pipeline)

    def submit(self, job: Callable[[Pipeline], T], hurry: threading.Event | None = None) -> Future[T]:
        """Runs `job` in the background, in the gaps between frames until `hurry` is set. Jobs take turns."""
        return self._worker.submit(self._run_in_background, job, hurry or threading.Event())

    def _run_in_background(self, job: Callable[[Pipeline], T], hurry: threading.Event) -> T:
        with FORK_GUARD, self.lend(Priority.BACKGROUND) as pipeline:
            self._pace.hurry, self._pace.step_began = hurry, time.monotonic()
            return job(pipeline)

    def close(self) -> None:
        """Finishes the background jobs, ends every thread and frees the pipelines. Later work starts them again."""
        worker, self._worker = self._worker, ThreadPoolExecutor(1, "edgefr background")
        worker.shutdown()
        for idle in self._idle.values():
            idle.clear()
        self._backend.close()
