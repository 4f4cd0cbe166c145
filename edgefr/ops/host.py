"""The CPU as a device. It runs at once what `Cuda` enqueues, and can record work to replay it in one call."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from edgefr import _native
from edgefr.core.errors import InputError
from edgefr.core.forks import restart_after_fork
from edgefr.core.results import Timings, stopwatch
from edgefr.graph.packed import aligned
from edgefr.ops.device import Buffer, Work, never_free, struct
from edgefr.ops.instructions import load_kernels, usable_instructions
from edgefr.ops.recording import NotRecordableError, Recording, Run


class _HelperThreads:
    def __init__(self, threads: int, crewed: bool) -> None:
        self._count, self.crewed = max(1, threads - 1), crewed
        self._start(threads if crewed else 1)
        restart_after_fork(self)

    def _start(self, crew_size: int) -> None:
        self.pool, self.crew = ThreadPoolExecutor(self._count, "edgefr"), _native.Crew(crew_size)
        self.crew_address = self.crew.address

    def restart(self) -> None:
        never_free(self.crew)
        self._start(self.crew.size)

    def close(self) -> None:
        pool, self.pool = self.pool, ThreadPoolExecutor(self._count, "edgefr")
        pool.shutdown()
        self.crew.close()


class Host:
    name = "cpu"
    xp: Any = np
    runs_at_once = True
    stream = 0

    def __init__(
        self,
        threads: int = 1,
        crewed: bool = False,
        instructions: str | None = None,
        helpers: _HelperThreads | None = None,
    ) -> None:
        """The caller's thread is one of `threads`. All stages, on every stream, share the others.

        They are Python's, or if `crewed` the kernel's own (see kernels/crew.h). `instructions` is one of
        `usable_instructions()`, and by default the fastest.
        """
        self.threads = self.frames_at_once = self.requests_at_once = threads
        self.instructions = instructions or usable_instructions()[0]
        self._helpers = helpers or _HelperThreads(threads, crewed)
        self.crewed = self._helpers.crewed
        self._recording: Recording | None = None
        self._memory = aligned(0)
        self._workspace = struct("workspace", memory=0, slot_size=0)
        self._workspace_address = self._workspace.ctypes.data

    def new_stream(self) -> Host:
        return Host(self.threads, instructions=self.instructions, helpers=self._helpers)

    def close(self) -> None:
        self._helpers.close()

    def current(self) -> AbstractContextManager[object]:
        return nullcontext()

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike, mirrored: bool = False) -> Buffer:
        array = np.zeros(shape, dtype)
        return Buffer(array.ctypes.data, shape, array.dtype, array, array)

    def reserve(self, words: int) -> None:
        """Gives each thread at least this much memory for this stream's networks, which take turns in it."""
        if words > self._workspace["slot_size"]:
            self._memory = aligned(4 * words * self._helpers.crew.size)
            self._workspace[...] = self._memory.ctypes.data, words

    def upload(self, buffer: Buffer) -> None:
        pass

    def download(self, buffer: Buffer) -> None:
        pass

    def place(self, picture: Any) -> int:
        if not isinstance(picture, np.ndarray):
            raise InputError("this frame is in GPU memory, and the verifier runs on the CPU: use the device cuda")
        return picture.ctypes.data

    def launch(self, operation: str, parameters: np.ndarray) -> None:
        if self._recording:
            self._recording.add(operation, parameters)
        else:
            _launch_at_once(operation, parameters, self._run)

    def _run(self, launches: int, count: int) -> None:
        load_kernels(self.instructions)(launches, count, self._helpers.crew_address, self._workspace_address)

    def outside_kernels(self, work: Work) -> None:
        """Calls `work`, which does something other than launch and so cannot be recorded."""
        if self._recording:
            raise NotRecordableError
        work()

    def capture(self, work: Work) -> Work:
        """`work` as one call of the kernels' library, if it only launches. Otherwise it stays as it is."""
        self._recording = Recording()
        try:
            work()
            replay = self._recording.finish()
        except NotRecordableError:
            return work
        finally:
            self._recording = None

        def run(kept_alive: Work = work) -> None:
            replay(self._run)

        return run

    def timed(self, timings: Timings, stage: str, work: Work) -> None:
        with self._recording.timed(timings, stage) if self._recording else stopwatch(timings, stage):
            work()

    def if_positive(self, count: Buffer, work: Work) -> None:
        if self._recording:
            with self._recording.only_if(count):
                work()
        elif count.host > 0:
            work()

    def branches(self, works: Sequence[Work]) -> None:
        if self._recording:
            self._recording.branches(works)
        elif self.crewed:
            for work in works:
                work()
        else:
            self._side_by_side(works)

    def _side_by_side(self, works: Sequence[Work]) -> None:
        queued = [self._helpers.pool.submit(work) for work in works[1:] if self.threads > 1]
        try:
            works[0]()
            # What no helper has started is quicker to do here than to wait for.
            for work, future in zip_longest(reversed(works[1:]), reversed(queued)):
                if future is None or future.cancel():
                    work()
            for future in queued:
                if not future.cancelled():
                    future.result()
        finally:  # they read the caller's frame, so not even Ctrl-C may leave before they end
            wait([future for future in queued if not future.cancel()])

    def together(self, work: Work) -> None:
        """Calls `work` once for each thread. A busy thread's call comes late, or from another."""
        self._side_by_side([work] * self.threads)

    def synchronize(self) -> None:
        pass


def _launch_at_once(operation: str, parameters: np.ndarray, run: Run) -> None:
    recording = Recording()
    recording.add(operation, parameters)
    recording.finish()(run)


def launch_alone(operation: str, parameters: np.ndarray) -> None:
    """Runs a small operation on this thread, with no device."""
    run = load_kernels(usable_instructions()[0])
    _launch_at_once(operation, parameters, lambda launches, count: run(launches, count, 0, 0))
