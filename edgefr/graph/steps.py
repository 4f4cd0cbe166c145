"""The steps of kernels/network/steps.h, before their weights are packed and their tensors are given memory."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgefr.graph.tensors import Tensor, need

AXES = 5  # kAxes


class Gather(enum.IntEnum):
    """Layer::Gather"""

    PIXEL, PLANES, WINDOW, DEPTHWISE, MAX_POOL, NORM, SOFTMAX = range(7)


class Operation(enum.IntEnum):
    """Sweep::Operation"""

    COPY, ADD, SUBTRACT, MULTIPLY, DIVIDE, PRELU, SUM, MEAN, MAX = range(9)


class Function(enum.IntEnum):
    IDENTITY, RELU, UNIT_CLIP, SIGMOID, HARD_SWISH, GELU, ROOT = range(7)


@dataclass
class Weights:
    """Of a product or a depthwise convolution, or a layer norm's gains. The first axis of each array is the outputs."""

    kernel: np.ndarray  # (outputs, height, width, inputs or 1)
    bias: np.ndarray
    slopes: np.ndarray | None = None  # of the PReLU after it


@dataclass(frozen=True)
class Window:
    """Each pair is down and across."""

    kernel: tuple[int, ...] = (1, 1)
    stride: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)  # top, left, bottom and right
    dilation: int = 1

    def reach(self, axis: int) -> int:
        """How many pixels lie from its first tap to its last."""
        return (self.kernel[axis] - 1) * self.dilation + 1

    def travel(self, size: Sequence[int]) -> list[int]:
        """How many pixels it can move, down and across, in a padded input of this size."""
        return [side + sum(self.pads[axis::2]) - self.reach(axis) for axis, side in enumerate(size)]

    def output_size(self, size: Sequence[int]) -> list[int]:
        return [pixels // stride + 1 for pixels, stride in zip(self.travel(size), self.stride, strict=True)]


@dataclass(eq=False)
class Layer:
    """Its tensors are (batch, height, width, channels)."""

    gather: Gather
    source: Tensor
    out: Tensor
    window: Window = Window()
    taps: Weights | None = None
    epsilon: float = 0
    product: Weights | Tensor | None = None  # a tensor is (batch, depth, outputs)
    may_round: bool = True
    shortcut: Tensor | None = None
    function: Function = Function.IDENTITY

    @property
    def reads(self) -> list[Tensor]:
        return [each for each in (self.source, self.product, self.shortcut) if isinstance(each, Tensor)]

    @property
    def ends_plainly(self) -> bool:
        return self.shortcut is None and self.function == Function.IDENTITY

    @property
    def open_weights(self) -> Weights | None:
        """Those that give its output, if nothing follows them yet."""
        last = self.product or (self.taps if self.gather == Gather.DEPTHWISE else None)
        return last if isinstance(last, Weights) and last.slopes is None and self.ends_plainly else None


@dataclass(eq=False)
class Sweep:
    """Its tensors have `AXES` axes. `out` has one value along those that are reduced."""

    operation: Operation
    reads: list[Tensor]
    out: Tensor
    written: int
    function: Function = Function.IDENTITY


Step = Layer | Sweep


def elementwise(operation: Operation, reads: list[Tensor], out: Tensor, order: Sequence[int], written: int) -> Sweep:
    """All have one shape. The last axis in `order` is dense in `out`, which is filled up with zeros to `written`."""
    tensors = [tensor.transposed(order) for tensor in (out, *reads)]
    axes, length = range(len(order)), tensors[0].shape[-1]
    if written == length > 1:  # with no padding, lines may be joined too
        sizes = _joined(tensors, axes)
        written = sizes[-1]
    else:
        sizes = [*_joined(tensors, axes[:-1]), length]
    out, *reads = _with_sizes(tensors, _filled(sizes, AXES))
    return Sweep(operation, reads, out, written)


def reduction(operation: Operation, source: Tensor, out: Tensor, order: Sequence[int]) -> Sweep:
    """`out` has one value along the axes that are reduced. The last axis in `order` is not one of them."""
    reduced = [axis for axis in order[:-1] if out.shape[axis] != source.shape[axis]]
    kept = [axis for axis in order[:-1] if axis not in reduced]
    outer = _filled(_joined([source, out], kept), 2)
    inner = _filled(_joined([source], reduced), 2)
    arranged, length = [*kept, *reduced, order[-1]], out.shape[order[-1]]
    (source,) = _with_sizes([source.transposed(arranged)], [*outer, *inner, length])
    (out,) = _with_sizes([out.transposed(arranged)], [*outer, 1, 1, length])
    return Sweep(operation, [source], out, out.block.filled)


def _joined(tensors: list[Tensor], axes: Sequence[int]) -> list[int]:
    """The sizes of `axes`, with neighbours joined where every tensor steps through them evenly."""
    shape, runs = tensors[0].shape, list[list[int]]()
    for axis in (axis for axis in axes if shape[axis] > 1):
        if runs and all(each.strides[runs[-1][-1]] == each.strides[axis] * shape[axis] for each in tensors):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return [math.prod(shape[axis] for axis in run) for run in runs]


def _filled(sizes: list[int], count: int) -> list[int]:
    need(len(sizes) <= count, "tensors of fewer axes")
    return [1] * (count - len(sizes)) + sizes


def _with_sizes(tensors: list[Tensor], sizes: list[int]) -> list[Tensor]:
    views = [view for tensor in tensors if (view := tensor.reshaped(sizes))]
    assert len(views) == len(tensors)
    return views
