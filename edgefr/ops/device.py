"""The memory and the queue that stages work on. `Host` and `Cuda` are the two devices."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from edgefr import _native
from edgefr.core.results import Timings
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

    def timed(self, timings: Timings, stage: str, work: Work) -> None:
        """Does `work`, and adds its time to that stage's. On a GPU the stages are one graph, and have none."""

    def if_positive(self, count: Buffer, work: Work) -> None:
        """Does `work` if earlier work left a positive int32 in `count`. A GPU cannot know yet, so it always does."""

    def branches(self, works: Sequence[Work]) -> None:
        """Independent pieces of work, which may overlap. The longest comes first."""

    def synchronize(self) -> None: ...


def never_free(inherited: object) -> None:
    """For a forked child, which has none of the threads that a native object's destructor would wait for."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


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
