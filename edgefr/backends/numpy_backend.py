"""ONNX's own reference operators, in NumPy: slow and plain.

`doctor` holds the other backends to it, and on a Jetson, which has no ONNX Runtime, it runs what `native` cannot.
OpenCV's networks are no substitute: 4.8 cannot load LMFD's transform, and 5.1 gives wrong scores for lmfd-edge.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from edgefr.backends.base import Weights, check_output
from edgefr.core.errors import ModelError
from edgefr.graph.loading import load_graph
from edgefr.models.manifest import INPUT, Model
from edgefr.ops.device import Buffer, Device, Work


def _windows(x: np.ndarray, kernel: Any, fill: float, options: dict[str, Any]) -> np.ndarray:
    """(n, channels, height, width, kernel height, kernel width)"""
    if options.get("auto_pad") not in (None, "NOTSET", "VALID") or options.get("ceil_mode"):
        raise ModelError("the numpy backend cannot run auto_pad or ceil_mode: install onnxruntime")
    top, left, bottom, right = options.get("pads") or (0, 0, 0, 0)
    strides, dilations = (options.get(name) or (1, 1) for name in ("strides", "dilations"))
    padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=fill)
    spans = tuple((side - 1) * dilation + 1 for side, dilation in zip(kernel, dilations, strict=True))
    windows = sliding_window_view(padded, spans, (2, 3))  # type: ignore[call-overload]
    return windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]


# The reference's own versions of these two loop in Python, for seconds a frame.
class Conv(OpRun):
    def _run(
        self, x: np.ndarray, kernel: np.ndarray, bias: np.ndarray | None = None, **options: Any
    ) -> tuple[np.ndarray]:  # type: ignore[override]
        windows, groups = _windows(x, kernel.shape[2:], 0, options), options.get("group") or 1
        count, _, height, width = windows.shape[:4]
        columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(count, groups, -1, height * width)
        y = (kernel.reshape(groups, len(kernel) // groups, -1) @ columns).reshape(count, -1, height, width)
        return (y if bias is None else y + bias[:, None, None],)


class MaxPool(OpRun):
    def _run(self, x: np.ndarray, **options: Any) -> tuple[np.ndarray]:  # type: ignore[override]
        return (_windows(x, options["kernel_shape"], -np.inf, options).max(axis=(4, 5)),)


class NumpyRunner:
    def __init__(self, network: ReferenceEvaluator, model: Model, source: Buffer, target: Buffer) -> None:
        self._network, self._model, self._source, self._target = network, model, source.array, target.array

    def enqueue(self, stream: int) -> None:
        for source, target in zip(self._source, self._target, strict=True):
            with np.errstate(over="ignore"):  # its Sigmoid computes both branches
                (values,) = self._network.run(None, {INPUT: source[None]})
            check_output(self._model, np.shape(values), target.shape)
            target[...] = np.reshape(values, target.shape)


class NumpyBackend:
    name = "numpy"
    half = False

    def __init__(self, device: Device, weights: Weights | None = None) -> None:
        self.device, self._weights = device, weights or Weights()

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer, quick: bool = False) -> NumpyRunner:
        def load() -> ReferenceEvaluator:
            graph = onnx.load_model_from_string(load_graph(model).serialize())
            return ReferenceEvaluator(graph, new_ops=[Conv, MaxPool])

        return NumpyRunner(self._weights.get(model, load), model, source, target)

    def capture(self, work: Work) -> Work:
        return work

    def on_new_stream(self) -> NumpyBackend:
        return NumpyBackend(self.device.new_stream(), self._weights)

    def close(self) -> None:
        self._weights.clear()
        self.device.close()
