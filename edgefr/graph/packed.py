"""A network as kernels/conv_net.h runs it, and as the cache holds it. Reading one does not need onnx."""

from __future__ import annotations

import enum

import msgspec
import numpy as np

PANEL = 16  # kPanel
ALIGNMENT = 64  # bytes: a vector that lies across two cache lines costs two loads


class Gather(enum.IntEnum):
    """Step::Gather"""

    COPY, PLANES, WINDOW, DEPTHWISE, MAX_POOL, MEAN, SUM, GATE, MATRIX, OUTPUT = range(10)


class PackedStep(msgspec.Struct, array_like=True):
    """See `Step` in the kernel. A tensor has the number of the step that writes it, and −1 is the input or none."""

    gather: int
    source: int
    channels: int  # of its output, padded
    depth: int
    kernel: int = 1
    stride: int = 1
    pad: int = 0
    other: int = -1
    shortcut: int = -1
    narrow: bool = False
    taps: int = -1  # these three are offsets in the values, in bytes
    weights: int = -1
    activation: int = -1

    @property
    def reads(self) -> tuple[int, int, int]:
        return self.source, self.other, self.shortcut


def aligned(size: int) -> np.ndarray:
    """Untouched bytes that start on a cache line."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


class PackedNet:
    """Any number of `ConvNet`s may share one."""

    def __init__(self, data: bytes) -> None:
        end = 4 + int.from_bytes(data[:4], "little")
        self.steps = msgspec.msgpack.decode(data[4:end], type=list[PackedStep])
        self.values = aligned(len(data) - end)
        self.values[:] = np.frombuffer(data, np.uint8, offset=end)


def packed_bytes(steps: list[PackedStep], values: list[bytes]) -> bytes:
    head = msgspec.msgpack.encode(steps)
    return b"".join([len(head).to_bytes(4, "little"), head, *values])
