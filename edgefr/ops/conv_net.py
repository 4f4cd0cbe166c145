"""The launcher for `conv_net`, which runs a packed convolutional network on the CPU."""

from __future__ import annotations

import numpy as np

from edgefr import _native
from edgefr.core.errors import ModelError
from edgefr.graph.packed import PANEL, Gather, PackedNet, PackedStep, aligned
from edgefr.ops.device import Host, struct

_Shape = tuple[int, int, int, int]  # height, width, channels and pitch, as in `Map`


def _output_shape(step: PackedStep, source: _Shape, other: _Shape | None) -> _Shape:
    height, width = source[:2]
    if step.gather == Gather.MATRIX and height * width * source[2] != step.depth:
        raise ModelError(f"a fully connected layer does not fit its input of {height}×{width} pixels")
    if step.gather in (Gather.MEAN, Gather.MATRIX):
        height = width = 1
    elif step.gather == Gather.SUM:
        height, width = height * step.stride, width * step.stride
    elif step.gather != Gather.OUTPUT:
        height, width = ((side + 2 * step.pad - step.kernel) // step.stride + 1 for side in (height, width))
    wanted = (1, 1) if step.gather == Gather.GATE else (height, width)
    if min(height, width) < 1 or (other is not None and other[:2] != wanted):
        raise ModelError("the network's layers do not fit together at this size of input")
    # Pixels that are a multiple of 1 KB apart would compete for a few sets of the cache.
    return height, width, step.channels, step.channels + PANEL * (step.channels % 256 == 0)


def _share_memory(steps: list[PackedStep], sizes: list[int]) -> tuple[list[int], int]:
    """Each tensor's offset, and the size of all. A tensor takes the first slot whose last one is no longer needed.

    It lies in the middle of its slot, so that two threads each keep to their own side, and to their own cache.
    """
    last_use = {tensor: index for index, step in enumerate(steps) for tensor in step.reads}
    slots: list[list[int]] = []
    for index in range(len(steps)):
        if (slot := next((slot for slot in slots if last_use.get(slot[-1], -1) < index), None)) is None:
            slots.append(slot := [])
        slot.append(index)
    offsets, start = [0] * len(steps), 0
    for slot in slots:
        size = max(sizes[tensor] for tensor in slot)
        for tensor in slot:
            offsets[tensor] = start + (size - sizes[tensor]) // (2 * PANEL) * PANEL
        start += size
    return offsets, start


class ConvNet:
    """One network at one size of input, with its own scratch memory. One thread uses it at a time."""

    def __init__(self, host: Host, net: PackedNet, height: int, width: int, wide: bool = False) -> None:
        """`wide` uses AVX-512 VNNI, which the processor must have."""
        self._host, self._net, steps = host, net, net.steps
        shapes: dict[int, _Shape] = {-1: (height, width, 3, 3)}
        for index, step in enumerate(steps):
            shapes[index] = _output_shape(step, shapes[step.source], shapes[step.other] if step.other >= 0 else None)
            if step.shortcut >= 0 and shapes[step.shortcut] != shapes[index]:
                raise ModelError("a shortcut does not fit the layer that it is added to")
        pixels = [shapes[index][0] * shapes[index][1] for index in range(len(steps))]
        sizes = [pixels[index] * shapes[index][3] * (step.gather != Gather.OUTPUT) for index, step in enumerate(steps)]
        offsets, total = _share_memory(steps, sizes)
        each = _native.conv_net_scratch(max(step.depth for step in steps if step.gather != Gather.MATRIX))
        each += -each % PANEL
        self._tensors, self._scratch = aligned(4 * total), aligned(4 * each * host.crew.size)
        self._zeros = np.zeros(max(step.channels for step in steps), np.float32)
        tensors, values = self._tensors.ctypes.data, net.values.ctypes.data

        def as_map(tensor: int) -> tuple[int, ...]:
            return (tensors + 4 * offsets[tensor] if tensor >= 0 else 0, *shapes[tensor])

        rows, self.output_size = [], 0
        for index, step in enumerate(steps):
            taps, weights, activation = (
                0 if at < 0 else values + at for at in (step.taps, step.weights, step.activation)
            )
            geometry = (step.gather, step.kernel, step.stride, step.pad, *map(as_map, (step.source, step.other, index)))
            product = (step.depth, step.narrow, weights, activation, as_map(step.shortcut)[0])
            rows.append((*geometry, taps, *product, self.output_size))
            self.output_size += pixels[index] * step.depth * (step.gather == Gather.OUTPUT)
        self._steps = np.array(rows, _native.layouts["step"])
        arrays = {"steps": self._steps, "zeros": self._zeros, "scratch": self._scratch}
        addresses = {name: array.ctypes.data for name, array in arrays.items()}
        self._parameters = struct(
            "conv_net", **addresses, count=len(steps), input=0, result=0, scratch_size=each, wide=wide
        )

    def run(self, source: int, target: int) -> None:
        """From the address of (3, height, width) float32 values to that of `output_size` of them."""
        self._parameters["input"], self._parameters["result"] = source, target
        self._host.launch("conv_net", self._parameters)
