"""The launcher for `conv_stack`."""

from __future__ import annotations

import numpy as np

from edgefr import _native
from edgefr.ops.device import Host, struct

MAGIC = b"edgefr conv stack"


def _aligned(count: int) -> np.ndarray:
    """A vector that lies across two cache lines costs two loads."""
    memory = np.empty(count + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:count]


def conv_stack_bytes(layers: np.ndarray, values: np.ndarray) -> bytes:
    return b"".join([MAGIC, len(layers).to_bytes(4, "little"), layers.data, values.data])


class PackedLayers:
    """A network's layers and weights, from `conv_stack_bytes`. Any number of `ConvStack`s may share them."""

    def __init__(self, data: bytes) -> None:
        start = len(MAGIC) + 4
        count = int.from_bytes(data[len(MAGIC) : start], "little")
        self.layers = np.frombuffer(data, _native.layouts["layer"], count, start).copy()
        values = np.frombuffer(data, np.float32, offset=start + self.layers.nbytes)
        self.values = _aligned(len(values))
        self.values[:] = values


class ConvStack:
    def __init__(self, host: Host, packed: PackedLayers, lanes: int = _native.conv_stack_lanes) -> None:
        self._layers, self._values, self._host, self._lanes = packed.layers, packed.values, host, lanes
        ends = self._layers["target"] + self._layers["outputs"] * self._layers["out_side"] ** 2
        self._scratch = [_aligned(ends.max()) for _ in range(host.threads)]  # untouched until it is used
        self._output = slice(self._layers["target"][-1], ends[-1])

    def run(self, image: np.ndarray, thread: int | None = None) -> np.ndarray:
        """On every free thread, or alone on the one whose number is given. The result lasts until its next run."""
        side, parts = self._layers["in_side"][0], self._host.threads if thread is None else 1
        assert image.shape == (3, side, side) and image.dtype == np.float32 and image.flags.c_contiguous
        scratch, state = self._scratch[thread or 0], np.zeros((len(self._layers), parts + 1), np.int32)
        arrays = {"layers": self._layers, "values": self._values, "input": image, "scratch": scratch, "state": state}

        def work(thread: int) -> None:
            addresses = {name: array.ctypes.data for name, array in arrays.items()}
            numbers = {"count": len(state), "parts": parts, "thread": thread, "lanes": self._lanes}
            self._host.launch("conv_stack", struct("conv_stack", **addresses, **numbers))

        self._host.together(work) if thread is None else work(0)
        return scratch[self._output]
