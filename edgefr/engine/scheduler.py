"""Decides which work runs when. Each priority has pipelines of its own, so a frame only ever waits for other frames."""

from __future__ import annotations

import enum
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

from edgefr.backends.base import Backend
from edgefr.core.daemons import DaemonPool
from edgefr.core.errors import DeviceError
from edgefr.core.forks import FORK_GUARD, restart_after_fork
from edgefr.core.results import Origin
from edgefr.core.settings import Settings
from edgefr.engine.gaps import GapFinder
from edgefr.engine.health import Health
from edgefr.engine.pipeline import Pipeline, origin_of
from edgefr.models.pack import Pack
from edgefr.ops.device import Work

T = TypeVar("T")
_WATCH_SECONDS = 0.1  # between two looks at whether the backend hangs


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
        self.health = Health()
        self.closed = False
        self._pace = _BackgroundPace()
        self._idle: dict[Priority, list[Pipeline]] = {priority: [] for priority in Priority}
        self._jobs: set[Future[Any]] = set()  # that have not ended
        self.restart()
        restart_after_fork(self)
        weakref.finalize(self, _wait_for_all, self._jobs, self.health)  # a thread in a kernel at the exit would abort

    @property
    def origin(self) -> Origin:
        """Of a frame's results, and so of a decision."""
        return origin_of(self.pack, self._backend, self.pack.models, quick=True)

    def restart(self) -> None:
        device = self._backend.device
        counts = {
            Priority.FRAME: device.frames_at_once,
            Priority.REQUEST: device.requests_at_once,
            Priority.BACKGROUND: 1,
        }
        self._places = {priority: threading.Semaphore(count) for priority, count in counts.items()}
        self._pace.gaps = GapFinder()
        self._threads = {priority: DaemonPool(f"edgefr {priority.name.lower()}") for priority in Priority}
        self._jobs.clear()
        self._closing = threading.Lock()

    def check_usable(self) -> None:
        if self.closed:
            raise DeviceError("this verifier is closed")
        if hang := self.health.hang():
            raise DeviceError(f"{self.origin['backend']} hangs: {hang}")

    def run(self, priority: Priority, job: Callable[[Pipeline], T], hurry: threading.Event | None = None) -> T:
        """Runs `job` on another thread and waits for it, or raises `DeviceError` once the backend hangs.

        A job that was given up may still end later, so it must change nothing that the caller goes on to use.
        Background jobs take turns, and keep to the gaps between frames until `hurry` is set.
        """
        hurry = hurry or threading.Event()
        future: Future[T] = Future()
        try:
            with self._closing:
                self.check_usable()
                future.add_done_callback(self._jobs.discard)
                self._jobs.add(future)
                self._threads[priority].submit(partial(self._run_job, priority, job, hurry), future)
            _wait_for_all({future}, self.health)
        except BaseException:  # even after Ctrl-C, a job that has begun may be reading the caller's frame
            hurry.set()
            if not future.cancel():
                _wait_for_all({future}, self.health)
            raise
        if not future.done():
            raise DeviceError(f"{self.origin['backend']} hangs: {self.health.hang() or 'a network answered late'}")
        return future.result()

    def _run_job(self, priority: Priority, job: Callable[[Pipeline], T], hurry: threading.Event) -> T:
        with self._lend(priority) as pipeline:
            if priority is not Priority.BACKGROUND:
                return job(pipeline)
            with FORK_GUARD:
                self._pace.hurry = hurry
                self._pace.step_began = time.monotonic()
                return job(pipeline)

    def run_here(self, job: Callable[[Pipeline], T]) -> T:
        """Runs a frame's job on this thread. That saves waking another, but the call hangs if the backend does."""
        self.check_usable()
        with self._lend(Priority.FRAME) as pipeline:
            return job(pipeline)

    @contextmanager
    def _lend(self, priority: Priority) -> Iterator[Pipeline]:
        """A pipeline that no other thread has meanwhile."""
        background, idle = priority is Priority.BACKGROUND, self._idle[priority]
        with nullcontext() if background else self._pace.gaps.busy(priority is Priority.FRAME), self._places[priority]:
            try:
                pipeline = idle.pop()
            except IndexError:
                with FORK_GUARD if background else nullcontext():
                    pipeline = self.new_pipeline(self._pace if background else None)
            try:
                yield pipeline
            finally:
                idle.append(pipeline)

    def new_pipeline(self, give_way: Work | None = None) -> Pipeline:
        return Pipeline(self.pack, self._backend.on_new_stream(), self.settings, give_way, self.health)

    @contextmanager
    def spare_pipeline(self) -> Iterator[Pipeline]:
        """For one job after `close`. What it loads is freed again."""
        with self._closing:
            try:
                yield self.new_pipeline()
            finally:
                self._backend.close()

    def close(self) -> None:
        """Waits for the jobs in progress, ends every thread and frees the models. Later jobs are refused."""
        with self._closing:
            self.closed = True
            _wait_for_all(self._jobs, self.health)
            for threads in self._threads.values():
                threads.close()
            for idle in self._idle.values():
                idle.clear()
            if not self.health.hang():  # closing a backend waits for its threads
                self._backend.close()


def _wait_for_all(jobs: set[Future[Any]], health: Health) -> None:
    """Returns when the jobs have ended, or the backend hangs."""
    while wait(jobs.copy(), _WATCH_SECONDS).not_done and not health.hang():
        pass
