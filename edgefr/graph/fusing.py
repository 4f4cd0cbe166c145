"""Reads a graph as the fused layers of kernels/conv_net.h, if that kernel has all its operators."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from edgefr.graph.graph import Graph, Node
from edgefr.graph.packed import Gather
from edgefr.models.manifest import INPUT, OUTPUT

T = TypeVar("T")
_LARGEST_DEPTH = 2**16  # of a window: rounding adds up to half its root to a vector's length, which has to fit int16


class NotSupportedError(Exception):
    """The kernel cannot run this graph."""


@dataclass
class Linear:
    kernel: np.ndarray  # (outputs, inputs or 1, height, width)
    bias: np.ndarray
    slopes: np.ndarray | None = None  # of the PReLU after it


@dataclass(eq=False)
class Layer:
    """One step of the kernel, before its weights are packed. It also stands for the tensor that it writes."""

    gather: Gather
    source: Layer | None  # None is the network's input
    channels: int
    kernel: int = 1
    stride: int = 1
    pad: int = 0
    other: Layer | None = None
    depthwise: Linear | None = None
    product: Linear | None = None
    shortcut: Layer | None = None


@dataclass
class _Pending:
    """A tensor that has no step of its own, because the step that reads it applies `op`."""

    op: str
    layer: Layer
    factor: int = 1


@dataclass
class _Rows:
    """Layers' pixels one after another, as a detector's outputs are: (batch, pixels, some channels)."""

    layers: list[Layer]
    channels: range
    sigmoids: int = 0  # of its first channels


def _need(condition: object) -> None:
    if not condition:
        raise NotSupportedError


def _one_value(values: Any) -> int:
    _need(len(set(values)) == 1)
    return values[0]


def _geometry(node: Node, sides: Any) -> dict[str, int]:
    options = node.attributes
    _need(set(options.get("dilations", [1])) == {1} and options.get("auto_pad", b"NOTSET") == b"NOTSET")
    found = {"kernel": sides, "stride": options.get("strides", [1]), "pad": options.get("pads", [0])}
    return {name: _one_value(values) for name, values in found.items()}


@dataclass
class _Reader:
    graph: Graph
    layers: list[Layer] = field(default_factory=list)
    tensors: dict[str, Layer | _Pending | _Rows] = field(default_factory=dict)
    shape_nodes: dict[str, Node] = field(default_factory=dict)  # that compute with shapes alone, by their outputs

    def __post_init__(self) -> None:
        self._consumers = self.graph.consumers()

    def _input(self, node: Node, kind: type[T], index: int = 0) -> T:
        if not isinstance(found := self.tensors.get(node.inputs[index]), kind):
            raise NotSupportedError
        return found

    def _constant(self, node: Node, index: int) -> np.ndarray:
        _need(len(node.inputs) > index and node.inputs[index] in self.graph.weights)
        return self.graph.weights[node.inputs[index]]

    def _is_only_reader(self, node: Node, index: int = 0) -> bool:
        """Whether `node` may be merged into the layer that gives it this input."""
        return len(self._consumers[node.inputs[index]]) == 1

    def _add(self, layer: Layer) -> Layer:
        self.layers.append(layer)
        return layer

    def _scaling(self, source: Layer, scale: np.ndarray, shift: np.ndarray) -> Layer:
        _need(scale.shape == (source.channels,))
        return self._add(
            Layer(Gather.DEPTHWISE, source, len(scale), depthwise=Linear(scale[:, None, None, None], shift))
        )

    def conv(self, node: Node) -> Layer:
        _need(self.graph.is_plain_conv(node))
        linear = Linear(*self.graph.conv_weights(node))
        (outputs, inputs, *sides), groups = linear.kernel.shape, node.attributes.get("group", 1)
        geometry: dict[str, Any] = _geometry(node, sides)
        _need(linear.kernel[0].size <= _LARGEST_DEPTH)
        if node.inputs[0] == INPUT:
            _need((groups, inputs) == (1, 3))
            return self._add(Layer(Gather.PLANES, None, outputs, **geometry, product=linear))
        source = self._input(node, Layer)
        _need(source.channels == groups * inputs and source.gather != Gather.MATRIX)
        if groups > 1:
            _need(groups == outputs and inputs == 1)
            return self._add(Layer(Gather.DEPTHWISE, source, outputs, **geometry, depthwise=linear))
        if list(geometry.values()) != [1, 1, 0]:
            return self._add(Layer(Gather.WINDOW, source, outputs, **geometry, product=linear))
        if source.product is None and self._is_only_reader(node):
            source.product, source.channels = linear, outputs
            return source
        return self._add(Layer(Gather.COPY, source, outputs, product=linear))

    def activation(self, node: Node) -> Layer:
        layer = self._input(node, Layer)
        slopes = np.zeros(layer.channels) if node.op == "Relu" else self.graph.channel_slopes(node)
        _need(slopes is not None and len(slopes) == layer.channels)
        _need(node.op == "Relu" or layer.gather != Gather.MATRIX)
        last = layer.product or layer.depthwise
        if last is None or last.slopes is not None or layer.shortcut or not self._is_only_reader(node):
            layer = self._scaling(layer, np.ones(layer.channels), np.zeros(layer.channels))
            last = layer.depthwise
        assert last is not None
        last.slopes = slopes
        return layer

    def batch_norm(self, node: Node) -> Layer | _Pending:
        _need(all(name in self.graph.weights for name in node.inputs[1:]))
        if isinstance(flat := self.tensors.get(node.inputs[0]), _Pending) and flat.op == "Flatten":
            return _Pending("Flatten", self._scaling(flat.layer, *self.graph.norm_affine(node)))
        return self._scaling(self._input(node, Layer), *self.graph.norm_affine(node))

    def max_pool(self, node: Node) -> Layer:
        geometry = _geometry(node, node.attributes["kernel_shape"])
        _need(list(geometry.values()) == [2, 2, 0] and not node.attributes.get("ceil_mode"))
        source = self._input(node, Layer)
        return self._add(Layer(Gather.MAX_POOL, source, source.channels, 2, 2))

    def mean(self, node: Node) -> Layer:
        source = self._input(node, Layer)
        return self._add(Layer(Gather.MEAN, source, source.channels))

    def resize(self, node: Node) -> _Pending:
        modes = [node.attributes.get(name) for name in ("mode", "coordinate_transformation_mode", "nearest_mode")]
        _need(modes == [b"nearest", b"asymmetric", b"floor"] and self._constant(node, 2).tolist() == [1, 1, 2, 2])
        return _Pending("Resize", self._input(node, Layer), 2)

    def add(self, node: Node) -> Layer:
        side = int(isinstance(self.tensors.get(node.inputs[1]), _Pending))
        first, other = self.tensors.get(node.inputs[side]), self._input(node, Layer, 1 - side)
        source, factor = (first.layer, 2) if isinstance(first, _Pending) and first.op == "Resize" else (first, 1)
        if not isinstance(source, Layer) or source.channels != other.channels:
            raise NotSupportedError
        _need(factor == 2 or _is_pooled(source) == _is_pooled(other))  # the kernel does not broadcast
        earlier, later = sorted((source, other), key=self.layers.index)
        if factor == 1 and later.product and not later.shortcut and self._is_only_reader(node, int(later is other)):
            later.shortcut = earlier
            return later
        return self._add(Layer(Gather.SUM, source, source.channels, stride=factor, other=other))

    def gate(self, node: Node) -> Layer:
        side = int(isinstance(self.tensors.get(node.inputs[1]), _Pending))
        gate, source = self._input(node, _Pending, side), self._input(node, Layer, 1 - side)
        _need(gate.op == "Sigmoid" and gate.layer.channels == source.channels and _is_pooled(gate.layer))
        return self._add(Layer(Gather.GATE, source, source.channels, other=gate.layer))

    def matrix(self, node: Node) -> _Pending:
        flat, options, matrix = self._input(node, _Pending), node.attributes, self._constant(node, 1)
        _need(flat.op == "Flatten" and matrix.ndim == 2)
        _need([options.get("alpha", 1), options.get("beta", 1), options.get("transA", 0)] == [1, 1, 0])
        matrix = matrix if options.get("transB") else matrix.T
        bias = self._constant(node, 2).ravel() if node.inputs[2:] else np.zeros(len(matrix))
        _need(len(bias) == len(matrix) and matrix.shape[1] % flat.layer.channels == 0)
        linear = Linear(matrix.reshape(len(matrix), flat.layer.channels, -1, 1), bias)
        return _Pending("Flatten", self._add(Layer(Gather.MATRIX, flat.layer, len(matrix), product=linear)))

    def flatten(self, node: Node) -> _Pending | _Rows:
        _need(node.attributes.get("axis", 1) == 1)
        found = self.tensors.get(node.inputs[0])
        if isinstance(found, _Pending) and found.op == "Flatten":
            return found
        if isinstance(found, _Rows) and node.outputs[0] == OUTPUT:
            return found
        return _Pending("Flatten", self._input(node, Layer))

    def transpose(self, node: Node) -> _Pending:
        _need(node.attributes.get("perm") == [0, 2, 3, 1])
        return _Pending("Transpose", self._input(node, Layer))

    def reshape(self, node: Node) -> _Rows | _Pending:
        if joined := self.shape_nodes.get(node.inputs[1]):  # torch's flatten: to the batch's size, and a constant
            _need(joined.op == "Concat" and len(joined.inputs) == 2 and self._constant(joined, 1).size == 1)
            return self.flatten(node)
        shape = self._constant(node, 1).tolist()
        if len(shape) == 2 and shape[0] == 0:
            return self.flatten(node)
        turned = self._input(node, _Pending)
        _need(turned.op == "Transpose" and shape == [0, -1, turned.layer.channels])
        return _Rows([turned.layer], range(turned.layer.channels))

    def slice(self, node: Node) -> _Rows:
        rows, (start, end, axis) = self._input(node, _Rows), (self._constant(node, i).tolist() for i in (1, 2, 3))
        _need(axis == [2] and len(node.inputs) == 4 and not rows.sigmoids)
        return replace(rows, channels=rows.channels[start[0] : end[0]])

    def sigmoid(self, node: Node) -> _Rows | _Pending:
        if isinstance(rows := self.tensors.get(node.inputs[0]), _Rows) and not rows.sigmoids:
            return replace(rows, sigmoids=len(rows.channels))
        return _Pending("Sigmoid", self._input(node, Layer))

    def concat(self, node: Node) -> _Rows:
        first, *rest = parts = [self._input(node, _Rows, index) for index in range(len(node.inputs))]
        if node.attributes["axis"] == 1:
            _need(all((part.channels, part.sigmoids) == (first.channels, first.sigmoids) for part in rest))
            return replace(first, layers=[layer for part in parts for layer in part.layers])
        channels = range(first.channels.start, parts[-1].channels.stop)
        _need(node.attributes["axis"] in (2, -1) and [c for part in parts for c in part.channels] == list(channels))
        _need(all(part.layers == first.layers and not part.sigmoids for part in rest))
        return replace(first, channels=channels)


def _is_pooled(layer: Layer | None) -> bool:
    """Whether it comes from a mean, and so has one pixel at any size of input."""
    while layer is not None and layer.gather != Gather.MEAN:
        layer = layer.source
    return layer is not None


_OPERATORS = {
    "Add": _Reader.add,
    "BatchNormalization": _Reader.batch_norm,
    "Concat": _Reader.concat,
    "Conv": _Reader.conv,
    "Flatten": _Reader.flatten,
    "Gemm": _Reader.matrix,
    "GlobalAveragePool": _Reader.mean,
    "MatMul": _Reader.matrix,
    "MaxPool": _Reader.max_pool,
    "Mul": _Reader.gate,
    "PRelu": _Reader.activation,
    "Relu": _Reader.activation,
    "Reshape": _Reader.reshape,
    "Resize": _Reader.resize,
    "Sigmoid": _Reader.sigmoid,
    "Slice": _Reader.slice,
    "Transpose": _Reader.transpose,
}


def fuse(graph: Graph) -> list[Layer]:
    """The layers in the order in which they run. It raises `NotSupportedError` for any other kind of graph."""
    reader = _Reader(graph)
    for node in graph.nodes:
        if node.op == "Shape" or all(name in reader.shape_nodes or name in graph.weights for name in node.inputs):
            reader.shape_nodes[node.outputs[0]] = node
            continue
        _need(node.op in _OPERATORS and len(node.outputs) == 1)
        reader.tensors[node.outputs[0]] = _OPERATORS[node.op](reader, node)  # type: ignore[assignment]
    result = reader.tensors.get(OUTPUT)
    if isinstance(result, _Pending):
        last: Layer | None = result.layer
        while last is not None and last.gather == Gather.DEPTHWISE and last.pad == 0:
            last = last.source
        # Only of a single pixel are the channels in the same order in both layouts.
        _need(_is_pooled(last) or (last is not None and last.gather == Gather.MATRIX))
        result = _Rows([result.layer], range(result.layer.channels))
    if not isinstance(result, _Rows) or result.channels.start != 0:
        raise NotSupportedError
    return reader.layers + [Layer(Gather.OUTPUT, item, len(result.channels), result.sigmoids) for item in result.layers]
