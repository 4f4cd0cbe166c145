"""Builds a network's steps from operations on tensors, and fuses each into the step before it where it can."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgefr.graph import steps
from edgefr.graph.packed import PANEL
from edgefr.graph.steps import Function, Gather, Layer, Operation, Step, Weights, Window
from edgefr.graph.tensors import Space, Tensor, need

_CHANNELS_LAST, _CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


@dataclass(frozen=True, eq=False)
class Fresh(Tensor):
    """The whole output of `writer`, which nothing else reads. So its one reader may become part of that step."""

    writer: Step
    is_map: bool = False  # whether a layer's channels are its axis 1, and not its last


def shared(tensor: Tensor) -> Tensor:
    return Tensor(tensor.block, tensor.view)


def _layer_of(tensor: Tensor) -> Layer | None:
    return tensor.writer if isinstance(tensor, Fresh) and isinstance(tensor.writer, Layer) else None


def _is_map(tensor: Tensor) -> bool:
    return isinstance(tensor, Fresh) and tensor.is_map


def _with_rank(values: np.ndarray, rank: int) -> np.ndarray:
    """With the leading axes that broadcasting would give it."""
    return values.reshape((1,) * (rank - values.ndim) + values.shape)


def _by_channel(tensor: Tensor, values: Tensor | np.ndarray) -> tuple[Weights, np.ndarray] | None:
    """The weights that give `tensor`, and one of `values` for each of their outputs, if those can be fused."""
    layer = _layer_of(tensor)
    if layer is None or layer.open_weights is None or isinstance(values, Tensor) or values.ndim > len(tensor.shape):
        return None
    values = _with_rank(values, len(tensor.shape))
    axis = 1 if _is_map(tensor) else -1
    if values.size != values.shape[axis] or values.size not in (1, tensor.shape[axis]):
        return None
    return layer.open_weights, np.broadcast_to(values.ravel(), tensor.shape[axis]).astype(np.float64)


class Builder:
    """Shapes are ONNX's, with a batch of one."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    # Sweeps.

    def copy(self, source: Tensor, order: Sequence[int]) -> Tensor:
        return self._sweep(Operation.COPY, [source], order)

    def reshape(self, source: Tensor, shape: Sequence[int]) -> Tensor:
        if view := source.reshaped(shape):
            return view
        if view := Tensor.new(source.shape, range(len(source.shape))).reshaped(shape):
            self._write(source, Tensor(view.block, view.view.reshape(source.shape)), view.block.filled)
            return view
        dense = Tensor.dense(Space.TENSORS, source.shape)
        self._write(source, dense, source.shape[-1])
        return self.reshape(dense, shape)

    def output(self, source: Tensor) -> None:
        self._write(source, Tensor.dense(Space.OUTPUT, source.shape), source.shape[-1])

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        largest = max(parts, key=lambda part: part.view.size)
        shape, order = list(largest.shape), largest.order
        shape[axis] = sum(part.shape[axis] for part in parts)
        whole, start = Tensor.new(shape, order), 0
        for part in parts:
            end = start + part.shape[axis]
            target = whole[(slice(None),) * axis + (slice(start, end),)]
            need(target.shape == part.shape, "parts that fit together")
            written = whole.block.filled
            if axis == order[-1]:
                written = (written if end == shape[axis] else end) - start
            self.steps.append(steps.elementwise(Operation.COPY, [part], target, order, written))
            start = end
        return whole

    def reduce(self, operation: Operation, source: Tensor, axes: Sequence[int]) -> Tensor:
        """The reduced axes stay, with one value."""
        source = source[..., None]  # an innermost axis, in case no other is kept
        kept = [axis for axis in source.order if axis not in axes]
        order = [*(axis for axis in source.order if axis in axes), *kept]
        out = Tensor.new([1 if axis in axes else size for axis, size in enumerate(source.shape)], order)
        self.steps.append(steps.reduction(operation, source, out, order))
        return out[..., 0]

    def combine(self, operation: Operation, first: Tensor | np.ndarray, second: Tensor | np.ndarray) -> Tensor:
        """One of the two is a tensor."""
        commutes = operation in (Operation.ADD, Operation.MULTIPLY)
        for own, other in ((first, second), (second, first))[: 1 + commutes]:
            if isinstance(own, Tensor) and self._fuse(operation, own, other):
                return own
        shape = np.broadcast_shapes(first.shape, second.shape)
        tensors = [each for each in (first, second) if isinstance(each, Tensor)]
        order = max(tensors, key=lambda tensor: tensor.view.size).broadcast(shape).order
        reads = [each if isinstance(each, Tensor) else _constant_in_order(each, order) for each in (first, second)]
        return self._sweep(operation, [each.broadcast(shape) for each in reads], order)

    def apply(self, function: Function, source: Tensor) -> Tensor:
        if function == Function.RELU and self._fuse(Operation.PRELU, source, np.zeros(())):
            return source
        is_open = isinstance(source, Fresh) and source.writer.function == Function.IDENTITY
        if not is_open or (function == Function.ROOT and _layer_of(source)):  # a layer's padding may be negative
            source = self.copy(source, source.order)
        assert isinstance(source, Fresh)
        source.writer.function = function
        return source

    def _sweep(self, operation: Operation, reads: list[Tensor], order: Sequence[int]) -> Fresh:
        need(order, "no tensor without an axis")
        out = Tensor.new(reads[0].shape, order)
        self.steps.append(sweep := steps.elementwise(operation, reads, out, order, out.block.filled))
        return Fresh(out.block, out.view, sweep)

    def _write(self, source: Tensor, target: Tensor, written: int) -> None:
        self.steps.append(steps.elementwise(Operation.COPY, [source], target, range(len(source.shape)), written))

    def _fuse(self, operation: Operation, own: Tensor, other: Tensor | np.ndarray) -> bool:
        """Makes the operation part of the layer that writes `own`, if it can."""
        if found := _by_channel(own, other):
            weights, values = found
            if operation == Operation.PRELU:
                weights.slopes = values
            elif operation in (Operation.ADD, Operation.SUBTRACT):
                weights.bias = weights.bias + (values if operation == Operation.ADD else -values)
            else:
                scale = values if operation == Operation.MULTIPLY else 1 / values
                weights.kernel = weights.kernel * scale.astype(np.float32)[:, None, None, None]
                weights.bias = weights.bias * scale
            return True
        layer = _layer_of(own)
        if not (layer and layer.ends_plainly and operation == Operation.ADD and isinstance(other, Tensor)):
            return False
        if other.shape != own.shape:
            return False
        layer.shortcut = self._as_pixels(other.transposed(_CHANNELS_LAST) if _is_map(own) else self._as_rows(other))
        self._postpone(layer)
        return True

    # Layers.

    def convolve(self, source: Tensor, weights: Weights, window: Window) -> Tensor:
        """A dense convolution of (1, channels, height, width)."""
        need(len(source.shape) == 4 and weights.kernel.shape[3] == source.shape[1], "weights that fit their input")
        pixels = source.transposed(_CHANNELS_LAST)
        if window == Window() and _is_map(source) and (layer := self._awaits_product(source)):
            return self._as_map(self._set_product(layer, weights))
        if source.shape[1] < PANEL and window.dilation == 1 and not pixels.has_whole_panels():
            layer = self._layer(Gather.PLANES, pixels, window)
        else:
            layer = self._layer(Gather.PIXEL if window == Window() else Gather.WINDOW, self._as_pixels(pixels), window)
        return self._as_map(self._set_product(layer, weights))

    def slide(self, gather: Gather, source: Tensor, window: Window, taps: Weights | None = None) -> Tensor:
        """A depthwise convolution or a pooling of (1, channels, height, width)."""
        need(
            len(source.shape) == 4 and window.dilation == 1, "pictures of two axes, and dilation only where it is dense"
        )
        layer = self._layer(gather, self._as_pixels(source.transposed(_CHANNELS_LAST)), window)
        layer.taps = taps
        return self._as_map(layer)

    def normalise(self, gather: Gather, source: Tensor, taps: Weights | None = None, epsilon: float = 0) -> Tensor:
        """A layer norm or a softmax along the last axis."""
        layer = self._layer(gather, self._as_pixels(self._as_rows(source)))
        layer.taps, layer.epsilon = taps, epsilon
        return self._with_shape(layer, source.shape)

    def multiply(self, first: Tensor, second: Tensor | np.ndarray) -> Tensor:
        """A matrix product, over any leading axes."""
        need(min(len(first.shape), len(second.shape)) >= 2 and first.shape[-1] == second.shape[-2], "matrices that fit")
        batch = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
        product: Weights | Tensor
        if isinstance(second, np.ndarray) and second.ndim == 2:
            product = Weights(second.T[:, None, None], np.zeros(second.shape[1]))
        else:
            matrices = Tensor.of(second).broadcast((*batch, *second.shape[-2:]))
            product = self._as_pixels(self._as_rows(matrices))[:, 0]
        # Products on whole planes are transforms, whose high bands would be mostly the low ones' rounding error.
        may_round = isinstance(product, Weights) and len(first.shape) < 4
        layer = None if _is_map(first) or batch != first.shape[:-2] else self._awaits_product(first)
        if layer is None:
            rows = self._as_rows(first.broadcast((*batch, *first.shape[-2:])))
            layer = self._layer(
                Gather.PIXEL, rows if rows.has_dense_lines() and not may_round else self._as_pixels(rows)
            )
        layer.may_round = may_round
        return self._with_shape(self._set_product(layer, product), (*batch, first.shape[-2], second.shape[-1]))

    def as_vector(self, pixel: Tensor) -> Tensor:
        """A convolution's output of one pixel, as (1, channels)."""
        layer = _layer_of(pixel)
        assert layer is not None
        return self._with_shape(layer, pixel.shape[:2])

    def _layer(self, gather: Gather, source: Tensor, window: Window = Window()) -> Layer:  # noqa: B008
        batch, *size, channels = source.shape
        out = Tensor.new((batch, *window.output_size(size), channels), range(4))
        self.steps.append(layer := Layer(gather, source, out, window))
        return layer

    def _awaits_product(self, tensor: Tensor) -> Layer | None:
        layer = _layer_of(tensor)
        return layer if layer and layer.product is None and layer.ends_plainly else None

    def _set_product(self, layer: Layer, product: Weights | Tensor) -> Layer:
        outputs = len(product.bias) if isinstance(product, Weights) else product.shape[-1]
        layer.product, layer.out = product, Tensor.new((*layer.out.shape[:3], outputs), range(4))
        self._postpone(layer)
        return layer

    def _postpone(self, layer: Layer) -> None:
        """To after all that it now reads. No step reads its output yet."""
        self.steps.remove(layer)
        self.steps.append(layer)

    def _as_rows(self, tensor: Tensor) -> Tensor:
        """(…, rows, channels) as (batch, 1, rows, channels)."""
        need(len(tensor.shape) >= 2, "tensors of at least two axes")
        return self.reshape(tensor, (math.prod(tensor.shape[:-2]), 1, *tensor.shape[-2:]))

    def _as_pixels(self, tensor: Tensor) -> Tensor:
        """(batch, height, width, channels), laid out as a layer reads it."""
        if tensor.has_whole_panels() and tensor.reshaped((tensor.shape[0], -1, tensor.shape[3])):
            return tensor
        return self.copy(tensor, range(4))

    def _as_map(self, layer: Layer) -> Tensor:
        return Fresh(layer.out.block, layer.out.view.transpose(_CHANNELS_FIRST), layer, is_map=True)

    def _with_shape(self, layer: Layer, shape: Sequence[int]) -> Tensor:
        return Fresh(layer.out.block, layer.out.view.reshape(shape), layer)


def _constant_in_order(values: np.ndarray, order: Sequence[int]) -> Tensor:
    return Tensor.of(_with_rank(values, len(order)).transpose(order)).transposed(np.argsort(order).tolist())
