"""A prepared ONNX graph as a torch function."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgefr.core.errors import ModelError
from edgefr.graph.graph import Graph, Node
from edgefr.models.manifest import INPUT, OUTPUT

# Attributes arrive as keywords. One that a function does not name is refused, never ignored.


def _padding(x: Tensor, pads: list[int] | None, auto_pad: bytes, fill: float = 0) -> tuple[Tensor, list[int]]:
    if auto_pad not in (b"NOTSET", b"VALID"):
        raise NotImplementedError("auto_pad")
    top, left, bottom, right = pads or (0, 0, 0, 0)
    if (top, left) == (bottom, right):
        return x, [top, left]
    return functional.pad(x, (left, right, top, bottom), value=fill), [0, 0]


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Any = 1,
    pads: Any = None,
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    auto_pad: bytes = b"NOTSET",
) -> Tensor:
    x, padding = _padding(x, pads, auto_pad)
    return functional.conv2d(
        x.contiguous(memory_format=torch.channels_last), weight, bias, strides, padding, dilations, group
    )


def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    strides: Any = 1,
    pads: Any = None,
    dilations: Any = 1,
    ceil_mode: int = 0,
    storage_order: int = 0,
    auto_pad: bytes = b"NOTSET",
) -> Tensor:
    x, padding = _padding(x, pads, auto_pad, -math.inf)
    return functional.max_pool2d(x, kernel_shape, strides, padding, dilations, bool(ceil_mode))


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Any,
    strides: Any = 1,
    pads: Any = (0, 0, 0, 0),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    auto_pad: bytes = b"NOTSET",
) -> Tensor:
    padded, padding = _padding(x, pads, auto_pad)
    if padded is not x and not count_include_pad:
        raise NotImplementedError("uneven padding")
    return functional.avg_pool2d(padded, kernel_shape, strides, padding, bool(ceil_mode), bool(count_include_pad))


def _resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: bytes = b"nearest",
    coordinate_transformation_mode: bytes = b"half_pixel",
    nearest_mode: bytes = b"round_prefer_floor",
    keep_aspect_ratio_policy: bytes = b"stretch",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,  # this and the next two belong to modes that are refused
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Tensor:
    if antialias or keep_aspect_ratio_policy != b"stretch":
        raise NotImplementedError("antialias or keep_aspect_ratio_policy")
    size = [int(side) for side in (sizes if sizes is not None else np.multiply(scales, x.shape))[2:]]
    if (mode, coordinate_transformation_mode, nearest_mode) == (b"nearest", b"asymmetric", b"floor"):
        return functional.interpolate(x, size)
    if mode == b"linear" and coordinate_transformation_mode in (b"half_pixel", b"pytorch_half_pixel"):
        return functional.interpolate(x, size, mode="bilinear")
    raise NotImplementedError(f"{mode.decode()} with {coordinate_transformation_mode.decode()}")


def _prelu(x: Tensor, slopes: Tensor) -> Tensor:
    by_channel = slopes.numel() == 1 or (slopes.ndim >= x.ndim - 1 and slopes.shape[1 - x.ndim] == slopes.numel())
    return functional.prelu(x, slopes.reshape(-1)) if by_channel else torch.where(x < 0, x * slopes, x)


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, beta=beta, alpha=alpha)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


def _reduce(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        return function(x, [int(axis) for axis in (range(x.ndim) if axes is None else axes)], bool(keepdims))

    return run


def _reshape(x: Tensor, shape: Any, *, allowzero: int = 0) -> Tensor:
    return x.reshape([int(side) or x.shape[axis] for axis, side in enumerate(shape)])


def _quantize(x: Tensor, scale: Tensor, zero: np.ndarray) -> Tensor:
    limits = np.iinfo(zero.dtype)
    return ((x / scale).round() + int(zero)).clamp(limits.min, limits.max)


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), tuple(axes)).shape)


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[i]), int(ends[i]), 1 if steps is None else int(steps[i]))
        if index[axis].step < 0 and isinstance(x, Tensor):  # torch has no negative steps
            start, stop, step = index[axis].indices(length := x.shape[axis])
            x, index[axis] = x.flip(int(axis)), slice(length - 1 - start, length - 1 - stop, -step)
    return x[tuple(index)]


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "DequantizeLinear": lambda x, scale, zero=0: (x - int(zero)) * scale,  # of activations: weights are folded
    "Div": torch.div,
    "Erf": torch.erf,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "MatMul": torch.matmul,
    "MaxPool": _max_pool,
    "Mul": torch.mul,
    "PRelu": _prelu,
    "QuantizeLinear": _quantize,
    "ReduceMax": _reduce(torch.amax),
    "ReduceMean": _reduce(torch.mean),
    "ReduceSum": _reduce(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Resize": _resize,
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: torch.softmax(x, axis),
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes: x.squeeze([int(axis) for axis in axes]),
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
}


class TorchGraph:
    """Shapes, axes and scales stay NumPy arrays, so that nothing is read back from the device."""

    def __init__(self, graph: Graph, name: str, device: torch.device, dtype: torch.dtype) -> None:
        self._graph, self._name, self._dtype = graph, name, dtype
        scales = {item for node in graph.nodes if node.op == "Resize" for item in node.inputs[1:]}
        kernels = {node.inputs[1] for node in graph.nodes if graph.is_plain_conv(node)}
        self._weights: dict[str, Any] = {"": None}
        for key, value in graph.weights.items():
            layout = torch.channels_last if key in kernels else torch.contiguous_format
            on_host = value.dtype.kind != "f" or key in scales
            self._weights[key] = value if on_host else torch.tensor(value).to(device, dtype, memory_format=layout)
        graph.weights = {}
        self._last_use = {item: node for node in graph.nodes for item in node.inputs}

    def __call__(self, x: Tensor) -> Tensor:
        values = {**self._weights, INPUT: x.to(self._dtype)}
        for node in self._graph.nodes:
            values[node.outputs[0]] = self._run(node, [values[name] for name in node.inputs])
            for name in node.inputs:
                if self._last_use[name] is node:
                    values.pop(name, None)
        return values[OUTPUT]

    def _run(self, node: Node, inputs: list[Any]) -> Any:
        if not any(isinstance(value, Tensor) for value in inputs):
            return self._graph.evaluate(node, inputs)[0]
        try:
            return OPERATORS[node.op](*inputs, **node.attributes)
        except (KeyError, TypeError, NotImplementedError) as error:
            raise ModelError(f"{self._name}: the torch backend cannot run its {node.op} ({error})") from error
