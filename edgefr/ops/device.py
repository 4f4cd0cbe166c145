"""The memory and the queue that stages work on. `Host` runs at once what `Cuda` enqueues."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from edgefr import _native
from edgefr.core.errors import InputError
from edgefr.core.forks import restart_after_fork
from edgefr.models.manifest import Input

Work = Callable[[], None]


@dataclass(frozen=True)
class Buffer:
    """Contiguous device memory with a fixed address."""

    pointer: int
    shape: tuple[int, ...]
    dtype: np.dtype
    array: Any  # owns the memory: a NumPy or CuPy array
    host: np.ndarray  # what `upload` reads and `download` writes; empty on a GPU unless mirrored

    def part(self, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        """The same memory from the byte `offset` on, as another buffer."""
        kind = np.dtype(dtype)
        span = slice(offset, offset + math.prod(shape) * kind.itemsize)

        def viewed(whole: Any) -> Any:
            raw = whole.reshape(-1).view(np.uint8)[span]
            return raw if kind.names and not isinstance(raw, np.ndarray) else raw.view(kind).reshape(shape)

        return Buffer(
            self.pointer + offset, shape, kind, viewed(self.array), viewed(self.host) if self.host.size else self.host
        )


class Device(Protocol):
    name: str
    xp: Any  # numpy or cupy
    runs_at_once: bool  # whether work is done when its call returns, and not only enqueued
    frames_at_once: int  # how many frames gain from running side by side
    requests_at_once: int  # and how many photos or explanations

    @property
    def stream(self) -> int:
        """The CUDA stream that work is being enqueued on, or 0."""

    def new_stream(self) -> Device:
        """The same device, with a queue of its own."""

    def close(self) -> None:
        """Ends the threads of all its streams. Later work starts them again."""

    def current(self) -> AbstractContextManager[object]:
        """Every other call is made inside this context."""

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike, mirrored: bool = False) -> Buffer: ...

    def upload(self, buffer: Buffer) -> None: ...

    def download(self, buffer: Buffer) -> None: ...

    def place(self, picture: Any) -> int:
        """The device address of NumPy's or CuPy's bytes, valid while the caller keeps them, until the next call."""

    def launch(self, operation: str, parameters: np.ndarray) -> None: ...

    def branches(self, works: Sequence[Work]) -> None:
        """Independent pieces of work, which may overlap."""

    def synchronize(self) -> None: ...


def never_free(inherited: object) -> None:
    """For a forked child, which has none of the threads that a native object's destructor would wait for."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


class _HelperThreads:
    def __init__(self, threads: int, crewed: bool) -> None:
        self._count, self.crewed = max(1, threads - 1), crewed
        self.pool, self.crew = ThreadPoolExecutor(self._count, "edgefr"), _native.Crew(threads if crewed else 1)
        restart_after_fork(self)

    def restart(self) -> None:
        never_free(self.crew)
        self.pool, self.crew = ThreadPoolExecutor(self._count, "edgefr"), _native.Crew(self.crew.size)

    def close(self) -> None:
        pool, self.pool = self.pool, ThreadPoolExecutor(self._count, "edgefr")
        pool.shutdown()
        self.crew.close()


class Host:
    name = "cpu"
    xp: Any = np
    runs_at_once = True
    stream = 0

    def __init__(self, threads: int = 1, crewed: bool = False, helpers: _HelperThreads | None = None) -> None:
        """The caller's thread is one of `threads`. All stages, on every stream, share the others.

        They take whole branches, or if `crewed` a part of every kernel (see kernels/crew.h).
        """
        self.threads = self.frames_at_once = self.requests_at_once = threads
        self._helpers = helpers or _HelperThreads(threads, crewed)
        self.crewed = self._helpers.crewed

    @property
    def crew(self) -> _native.Crew:
        return self._helpers.crew

    def new_stream(self) -> Host:
        return Host(self.threads, helpers=self._helpers)

    def close(self) -> None:
        self._helpers.close()

    def current(self) -> AbstractContextManager[object]:
        return nullcontext()

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike, mirrored: bool = False) -> Buffer:
        array = np.zeros(shape, dtype)
        return Buffer(array.ctypes.data, shape, array.dtype, array, array)

    def upload(self, buffer: Buffer) -> None:
        pass

    def download(self, buffer: Buffer) -> None:
        pass

    def place(self, picture: Any) -> int:
        if not isinstance(picture, np.ndarray):
            raise InputError("this frame is in GPU memory, and the verifier runs on the CPU: use the device cuda")
        return picture.ctypes.data

    def launch(self, operation: str, parameters: np.ndarray) -> None:
        getattr(_native, operation)(parameters, self._helpers.crew)

    def branches(self, works: Sequence[Work]) -> None:
        if self.crewed:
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


class ResultBlock:
    """One mirrored block that holds many results, so that one download brings them all to the host."""

    _ALIGNMENT = 256  # what TensorRT asks of an address

    def __init__(self, device: Device, size: int, parts: int) -> None:
        """There is room for `parts` buffers of `size` bytes in all."""
        self.whole, self._used = device.buffer((size + parts * self._ALIGNMENT,), np.uint8, mirrored=True), 0

    def take(self, shape: tuple[int, ...], dtype: DTypeLike) -> Buffer:
        part = self.whole.part(self._used, shape, dtype)
        self._used += math.ceil(part.host.nbytes / self._ALIGNMENT) * self._ALIGNMENT
        return part


def struct(name: str, **fields: object) -> np.ndarray:
    """A struct from `kernels/`, with every field given. It holds addresses, not the buffers themselves."""
    layout = _native.layouts[name]
    value = np.zeros((), layout)
    for field in layout.names or ():
        given = fields[field]
        value[field] = given.pointer if isinstance(given, Buffer) else given
    return value


def tensor_struct(buffer: Buffer, spec: Input) -> np.ndarray:
    gain = 1 / np.array(spec.std)
    half, rgb = buffer.dtype == np.float16, spec.colour == "rgb"
    return struct("tensor", data=buffer, half=half, rgb=rgb, gain=gain, bias=-gain * spec.mean)
