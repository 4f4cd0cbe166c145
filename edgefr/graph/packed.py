"""A network as kernels/network runs it, and as the cache holds it. Reading one does not need onnx."""

from __future__ import annotations

from typing import Literal

import msgspec
import numpy as np

from edgefr import _native

PANEL = 16  # kPanel
ALIGNMENT = 64  # bytes: a vector that lies across two cache lines costs two loads
STEP = _native.layouts["step"]

Precision = Literal["fp32", "int16", "int8"]  # of products, from the finest to the coarsest


class Header(msgspec.Struct, frozen=True):
    """All but the first two count words of four bytes."""

    precision: Precision  # of its coarsest product
    steps: int
    input: int
    output: int
    tensors: int
    scratch: int  # of each thread, as the stripes are
    stripes: int


def aligned(size: int) -> np.ndarray:
    """Untouched bytes that start on a cache line."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


class PackedNetwork:
    """One network at one size of input. It never changes, so any number of threads may run it."""

    def __init__(self, data: bytes) -> None:
        start = 4 + int.from_bytes(data[:4], "little")
        self.header = msgspec.msgpack.decode(data[4:start], type=Header)
        self.steps = np.frombuffer(data, STEP, self.header.steps, start).copy()
        constants = np.frombuffer(data, np.uint8, offset=start + self.steps.nbytes)
        self.constants = aligned(len(constants))
        self.constants[:] = constants


def packed_bytes(header: Header, steps: np.ndarray, constants: list[bytes]) -> bytes:
    head = msgspec.msgpack.encode(header)
    return b"".join([len(head).to_bytes(4, "little"), head, steps.tobytes(), *constants])
