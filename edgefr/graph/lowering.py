"""Reads an ONNX graph as the CPU kernel's steps, for one size of input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from edgefr.graph.building import Builder, shared
from edgefr.graph.graph import Graph, Node
from edgefr.graph.steps import Function, Gather, Operation, Step, Weights, Window
from edgefr.graph.tensors import NotSupportedError, Space, Tensor, need
from edgefr.graph.transformers import find_gelus, merge_products
from edgefr.models.manifest import INPUT, OUTPUT


@dataclass
class _Flattened:
    """A map that only fully connected layers read. They reorder their weights, which saves reordering the map."""

    source: Tensor


class _Call:
    """One node with the values of its inputs. It notes the attributes that are read, so that none is overlooked."""

    def __init__(self, node: Node, inputs: list[Any]) -> None:
        self.node, self.inputs = node, inputs
        self.unread = dict(node.attributes)

    def option(self, name: str, default: Any = None) -> Any:
        return self.unread.pop(name, default)

    def expect(self, **defaults: Any) -> None:
        for name, default in defaults.items():
            need(self.option(name, default) == default, f"the default {name}")

    def tensor(self, index: int = 0) -> Tensor:
        need(isinstance(self.inputs[index], Tensor), "a tensor that depends on the input")
        return self.inputs[index]

    def constant(self, index: int, default: Any = None) -> Any:
        found = self.inputs[index] if index < len(self.inputs) else None
        need(found is None or isinstance(found, np.ndarray), "constant weights")
        return default if found is None else found

    def axes(self, rank: int, default: Sequence[int] = ()) -> list[int]:
        """They are an attribute in older opsets, and the second input in newer ones."""
        found = self.option("axes", self.constant(1, ()))
        return [_axis(axis, rank) for axis in (found if len(found) else default)]

    def window(self, kernel: Sequence[int]) -> Window:
        self.expect(auto_pad=b"NOTSET", kernel_shape=list(kernel))
        stride, pads, dilations = (
            self.option("strides", (1, 1)),
            self.option("pads", (0,) * 4),
            self.option("dilations", [1]),
        )
        need(min(dilations) == max(dilations) > 0, "one dilation for both axes")
        window = Window(tuple(kernel), tuple(stride), tuple(pads), dilations[0])
        need(len(window.kernel) == len(window.stride) == 2 and len(window.pads) == 4, "pictures of two axes")
        need(min(window.stride) > 0 and min(window.pads) >= 0, "positive strides and pads")
        return window

    def pool(self) -> Window:
        window = self.window(self.node.attributes["kernel_shape"])
        travel = window.travel(self.tensor().shape[2:])
        need(
            not self.option("ceil_mode") or not np.mod(travel, window.stride).any(), "pools that end inside their pads"
        )
        return window


def _axis(axis: int, rank: int) -> int:
    need(-rank <= axis < rank, "axes that exist")
    return int(axis) % rank


class _Reader:
    """Each operator's method takes a `_Call`, and returns its output, or a tuple of them."""

    def __init__(self, graph: Graph) -> None:
        self.build, self._graph, self._consumers = Builder(), graph, graph.consumers()

    def conv(self, call: _Call) -> Tensor:
        source, kernel, groups = call.tensor(), call.constant(1), call.option("group", 1)
        window, outputs = call.window(kernel.shape[2:]), len(kernel)
        weights = Weights(kernel.transpose(0, 2, 3, 1), call.constant(2, np.zeros(outputs)).reshape(outputs))
        if groups == 1:
            return self.build.convolve(source, weights, window)
        need(groups == outputs == source.shape[1] and kernel.shape[1] == 1, "dense or depthwise convolutions")
        return self.build.slide(Gather.DEPTHWISE, source, window, weights)

    def max_pool(self, call: _Call) -> Tensor:
        call.expect(storage_order=0)
        window = call.pool()
        need(max(window.pads) < min(window.kernel), "pools that are wider than their pads")
        return self.build.slide(Gather.MAX_POOL, call.tensor(), window)

    def average_pool(self, call: _Call) -> Tensor:
        window, channels = call.pool(), call.tensor().shape[1]
        need(call.option("count_include_pad") or not any(window.pads), "an average that counts its padding")
        taps = np.full((channels, *window.kernel, 1), 1 / np.prod(window.kernel))
        return self.build.slide(Gather.DEPTHWISE, call.tensor(), window, Weights(taps, np.zeros(channels)))

    def matmul(self, call: _Call) -> Tensor:
        return self._product(*call.inputs)

    def gemm(self, call: _Call) -> Tensor:
        call.expect(alpha=1, beta=1, transA=0)
        matrix, bias = call.constant(1), call.constant(2)
        product = self._product(call.inputs[0], matrix.T if call.option("transB") else matrix)
        return product if bias is None else self.build.combine(Operation.ADD, product, bias)

    def _product(self, first: Any, second: Any) -> Tensor:
        if not isinstance(first, _Flattened):
            return self.build.multiply(Tensor.of(first), second)
        _, channels, *size = first.source.shape
        kernel = second.T.reshape(second.shape[1], channels, *size).transpose(0, 2, 3, 1)
        product = self.build.convolve(first.source, Weights(kernel, np.zeros(len(kernel))), Window(tuple(size)))
        return self.build.as_vector(product)

    def batch_norm(self, call: _Call) -> Tensor:
        call.expect(training_mode=0, spatial=1)
        call.option("epsilon"), call.option("momentum")
        need(all(name in self._graph.weights for name in call.node.inputs[1:]), "constant weights")
        source = call.tensor()
        scale, shift = (each.reshape(-1, *[1] * (len(source.shape) - 2)) for each in self._graph.norm_affine(call.node))
        return self._affine(source, scale, shift)

    def _affine(self, source: Tensor, scale: Any, shift: Any) -> Tensor:
        scaled = self.build.combine(Operation.MULTIPLY, source, np.asarray(scale))
        return self.build.combine(Operation.ADD, scaled, np.asarray(shift))

    def layer_norm(self, call: _Call) -> Tensor:
        source = call.tensor()
        rank, width = len(source.shape), source.shape[-1]
        call.expect(stash_type=1)
        need(_axis(call.option("axis", -1), rank) == rank - 1, "a norm along the last axis")
        gain, bias = (np.broadcast_to(call.constant(index, 0), width) for index in (1, 2))
        return self.build.normalise(
            Gather.NORM, source, Weights(gain[:, None, None, None], bias), call.option("epsilon", 1e-5)
        )

    def softmax(self, call: _Call) -> Tensor:
        rank = len(call.tensor().shape)
        axis = call.option("axis", -1 if self._graph.opset >= 13 else 1)
        need(_axis(axis, rank) == rank - 1, "a softmax along the last axis")
        return self.build.normalise(Gather.SOFTMAX, call.tensor())

    def combine(self, call: _Call, operation: Operation) -> Tensor:
        return self.build.combine(operation, *call.inputs)

    def apply(self, call: _Call, function: Function) -> Tensor:
        return self.build.apply(function, call.tensor())

    def hard_sigmoid(self, call: _Call) -> Tensor:
        line = self._affine(call.tensor(), call.option("alpha", 0.2), call.option("beta", 0.5))
        return self.build.apply(Function.UNIT_CLIP, line)

    def clip(self, call: _Call) -> Tensor:
        ends = (call.option(name, call.constant(index, np.nan)) for index, name in ((1, "min"), (2, "max")))
        low, high = (np.asarray(end).item() for end in ends)
        need(low == 0 and 1e-4 < high < 1e4, "a clip from zero to a moderate number")
        unit = self.build.apply(Function.UNIT_CLIP, self.build.combine(Operation.DIVIDE, call.tensor(), np.array(high)))
        return self.build.combine(Operation.MULTIPLY, unit, np.array(high))

    def gelu(self, call: _Call) -> Tensor:
        call.expect(approximate=b"none")
        return self.build.apply(Function.GELU, call.tensor())

    def reduce(self, call: _Call, operation: Operation) -> Tensor:
        source = call.tensor()
        call.expect(noop_with_empty_axes=0)
        axes = call.axes(len(source.shape), default=range(len(source.shape)))
        out = self.build.reduce(operation, source, axes)
        return out if call.option("keepdims", 1) else Tensor(out.block, out.view.squeeze(tuple(axes)))

    def global_mean(self, call: _Call) -> Tensor:
        return self.build.reduce(Operation.MEAN, call.tensor(), range(2, len(call.tensor().shape)))

    def resize(self, call: _Call) -> Tensor:
        source, scales, sizes = call.tensor(), call.constant(2, ()), call.constant(3, ())
        call.expect(antialias=0, exclude_outside=0, keep_aspect_ratio_policy=b"stretch")
        call.option("cubic_coeff_a"), call.option("extrapolation_value")  # of other modes
        mode, rounding = call.option("mode", b"nearest"), call.option("nearest_mode")
        places = call.option("coordinate_transformation_mode", b"half_pixel")
        wanted = np.array(sizes if len(sizes) else np.multiply(scales, source.shape))
        need(self._graph.opset >= 11 and wanted.shape == (4,) and (wanted % 1 == 0).all(), "a resize to whole sizes")
        need(wanted[:2].tolist() == list(source.shape[:2]), "a resize of the pixels alone")
        (batch, channels, height, width), (down, across) = source.shape, wanted[2:].astype(int).tolist()
        if (mode, places) == (b"linear", b"half_pixel"):
            rows = self.build.multiply(Tensor.of(_interpolation(height, down)), source)
            return self.build.multiply(rows, _interpolation(width, across).T)
        need((mode, places, rounding) == (b"nearest", b"asymmetric", b"floor"), "a nearest or a linear resize")
        need(down % height == across % width == 0, "a nearest resize by whole factors")
        repeated = source[:, :, :, None, :, None].broadcast(
            (batch, channels, height, down // height, width, across // width)
        )
        return self.build.reshape(self.build.copy(repeated, (0, 2, 3, 4, 5, 1)), (batch, channels, down, across))

    def concat(self, call: _Call) -> Tensor:
        parts = [Tensor.of(part) for part in call.inputs]
        return self.build.concat(parts, _axis(call.option("axis"), len(parts[0].shape)))

    def shape(self, call: _Call) -> np.ndarray:
        return np.array(call.tensor().shape[call.option("start") : call.option("end")], np.int64)

    def transpose(self, call: _Call) -> Tensor:
        return call.tensor().transposed(call.option("perm", range(len(call.tensor().shape))[::-1]))

    def slice(self, call: _Call) -> Tensor:
        need(len(call.inputs) >= 3, "opset 10")
        source, starts, ends = call.tensor(), call.constant(1), call.constant(2)
        axes, strides = call.constant(3, range(len(starts))), call.constant(4, [1] * len(starts))
        index = [slice(None)] * len(source.shape)
        for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
            index[axis] = slice(int(start), int(end), int(stride))
        need(source[tuple(index)].view.size, "slices that are not empty")
        return source[tuple(index)]

    def split(self, call: _Call) -> tuple[Tensor, ...]:
        source, count = call.tensor(), call.option("num_outputs", len(call.node.outputs))
        axis = _axis(call.option("axis", 0), len(source.shape))
        sizes = call.option("split", call.constant(1, [source.shape[axis] // count] * count))
        need(sum(sizes) == source.shape[axis] and min(sizes) > 0, "a split into whole parts")
        return tuple(Tensor(source.block, part) for part in np.split(source.view, np.cumsum(sizes)[:-1], axis))

    def gather(self, call: _Call) -> Tensor:
        source, index = call.tensor(), call.constant(1)
        need(index.ndim == 0 and len(source.shape) > 1, "a gather of one index")
        return source[(slice(None),) * _axis(call.option("axis", 0), len(source.shape)) + (int(index),)]

    def unsqueeze(self, call: _Call) -> Tensor:
        source, axes = call.tensor(), call.option("axes", call.constant(1))
        return Tensor(source.block, np.expand_dims(source.view, tuple(axes)))

    def squeeze(self, call: _Call) -> Tensor:
        source = call.tensor()
        return Tensor(source.block, source.view.squeeze(tuple(call.axes(len(source.shape))) or None))

    def flatten(self, call: _Call) -> Tensor | _Flattened:
        return self._reshaped(call, (int(np.prod(call.tensor().shape[: call.option("axis", 1)])), -1))

    def reshape(self, call: _Call) -> Tensor | _Flattened:
        shape, literal = call.tensor().shape, call.option("allowzero")
        return self._reshaped(call, [size or (0 if literal else shape[at]) for at, size in enumerate(call.constant(1))])

    def _reshaped(self, call: _Call, shape: Sequence[int]) -> Tensor | _Flattened:
        source, readers = call.tensor(), self._consumers[call.node.outputs[0]]
        if len(source.shape) == 4 and source.shape[0] == 1 and source.view.reshape(shape).shape[:-1] == (1,):
            matrices = [self._graph.weights.get(node.inputs[1]) for node in readers if node.op in ("Gemm", "MatMul")]
            if 0 < len(readers) == sum(matrix is not None and matrix.ndim == 2 for matrix in matrices):
                return _Flattened(source if len(readers) == 1 else shared(source))
        return self.build.reshape(source, shape)

    def read(self, shape: Sequence[int]) -> None:
        values: dict[str, Any] = {"": None, INPUT: Tensor.dense(Space.INPUT, shape), **self._graph.weights}
        for node in self._graph.nodes:
            inputs = [values[name] for name in node.inputs]
            if all(value is None or isinstance(value, np.ndarray) for value in inputs):  # arithmetic with shapes
                values.update(zip(node.outputs, self._graph.evaluate(node, inputs), strict=True))
                continue
            need(node.op in _OPERATORS, f"the operator {node.op}")
            call = _Call(node, inputs)
            result = _OPERATORS[node.op](self, call)
            need(not call.unread, f"{node.op} without {', '.join(call.unread)}")
            for name, output in zip(node.outputs, result if isinstance(result, tuple) else [result], strict=True):
                is_shared = isinstance(output, Tensor) and len(self._consumers[name]) > 1
                values[name] = shared(output) if is_shared else output
        need(isinstance(values[OUTPUT], Tensor), "an output that depends on the input")
        self.build.output(values[OUTPUT])


def _interpolation(before: int, after: int) -> np.ndarray:
    """The (after, before) matrix of linear interpolation between pixel centres."""
    places = ((np.arange(after) + 0.5) * before / after - 0.5).clip(0, before - 1)
    return (1 - np.abs(places[:, None] - np.arange(before))).clip(0).astype(np.float32)


_OPERATORS: dict[str, Callable[[_Reader, _Call], Any]] = {
    "Add": partial(_Reader.combine, operation=Operation.ADD),
    "AveragePool": _Reader.average_pool,
    "BatchNormalization": _Reader.batch_norm,
    "Clip": _Reader.clip,
    "Concat": _Reader.concat,
    "Conv": _Reader.conv,
    "Div": partial(_Reader.combine, operation=Operation.DIVIDE),
    "Flatten": _Reader.flatten,
    "Gather": _Reader.gather,
    "Gelu": _Reader.gelu,
    "Gemm": _Reader.gemm,
    "GlobalAveragePool": _Reader.global_mean,
    "HardSigmoid": _Reader.hard_sigmoid,
    "HardSwish": partial(_Reader.apply, function=Function.HARD_SWISH),
    "LayerNormalization": _Reader.layer_norm,
    "MatMul": _Reader.matmul,
    "MaxPool": _Reader.max_pool,
    "Mul": partial(_Reader.combine, operation=Operation.MULTIPLY),
    "PRelu": partial(_Reader.combine, operation=Operation.PRELU),
    "ReduceMax": partial(_Reader.reduce, operation=Operation.MAX),
    "ReduceMean": partial(_Reader.reduce, operation=Operation.MEAN),
    "ReduceSum": partial(_Reader.reduce, operation=Operation.SUM),
    "Relu": partial(_Reader.apply, function=Function.RELU),
    "Reshape": _Reader.reshape,
    "Resize": _Reader.resize,
    "Shape": _Reader.shape,
    "Sigmoid": partial(_Reader.apply, function=Function.SIGMOID),
    "Slice": _Reader.slice,
    "Softmax": _Reader.softmax,
    "Split": _Reader.split,
    "Sqrt": partial(_Reader.apply, function=Function.ROOT),
    "Squeeze": _Reader.squeeze,
    "Sub": partial(_Reader.combine, operation=Operation.SUBTRACT),
    "Transpose": _Reader.transpose,
    "Unsqueeze": _Reader.unsqueeze,
}


def lower(graph: Graph, shape: Sequence[int]) -> list[Step]:
    """The steps for one image of this `shape`. It rewrites `graph`, and raises `NotSupportedError` for other kinds."""
    need(graph.opset >= 7, "opset 7, from which operators broadcast as NumPy does")
    find_gelus(graph)
    merge_products(graph)
    reader = _Reader(graph)
    try:
        reader.read((1, *shape))
    except (ValueError, IndexError) as error:  # NumPy's, for shapes that do not fit
        raise NotSupportedError(f"it needs shapes that fit together ({error})") from error
    return reader.build.steps
