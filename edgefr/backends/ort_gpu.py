"""onnxruntime-gpu, bound to edgefr's device buffers and stream."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import version_converter

from edgefr.backends.base import tolerates_half
from edgefr.backends.ort import open_session
from edgefr.core.errors import DeviceError
from edgefr.graph.graph import Graph
from edgefr.graph.loading import load_graph
from edgefr.models.manifest import INPUT, OUTPUT, Model
from edgefr.ops.device import Buffer, Device, Work

PROVIDER = "CUDAExecutionProvider"
_COMPLETE_OPSET = 18


class BoundRunner:
    """Its session runs on the stream that it was made with, so the device must not fork branches."""

    def __init__(self, session: ort.InferenceSession, place: str, index: int, source: Buffer, target: Buffer) -> None:
        self._session, self._buffers, self._binding = session, (source, target), session.io_binding()
        flat = (target.shape[0], math.prod(target.shape[1:]))
        self._binding.bind_input(INPUT, place, index, source.dtype.type, source.shape, source.pointer)
        self._binding.bind_output(OUTPUT, place, index, target.dtype.type, flat, target.pointer)
        self._options = ort.RunOptions()
        self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def enqueue(self, stream: int) -> None:
        self._session.run_with_iobinding(self._binding, self._options)


def at_lower_opset(graph: Graph) -> bytes:
    """The graph at opset 18, or the first after it that has all its operators.

    The CUDA provider gains new opsets late: many releases have no `Flatten` at 21, which SFace's file names.
    """
    operators = {node.op for node in graph.nodes}
    lower = (
        opset for opset in range(_COMPLETE_OPSET, graph.opset) if all(onnx.defs.has(op, opset) for op in operators)
    )
    if (opset := next(lower, None)) is None:
        return graph.serialize()
    model = version_converter.convert_version(onnx.load_model_from_string(graph.serialize()), opset)
    return bytes(model.SerializeToString())


def cuda_session(model: Model, half: bool, index: int, stream: int) -> ort.InferenceSession:
    graph, options = load_graph(model, half), ort.SessionOptions()
    # It keeps arithmetic on shapes on the CPU by design. In any other graph, a node there is refused.
    if not any(node.op == "Shape" for node in graph.nodes):
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    provider: Any = (PROVIDER, {"device_id": str(index), "user_compute_stream": str(stream), "use_tf32": "0"})
    session = open_session(model, at_lower_opset(graph), options, provider)
    # A provider whose libraries are missing gives only a warning, and a session on the CPU.
    if session.get_providers()[0] != PROVIDER:
        raise DeviceError("onnxruntime-gpu cannot start its CUDA provider: install the CUDA and cuDNN that it names")
    return session


class OrtGpuBackend:
    name = "onnxruntime"

    def __init__(self, device: Device, half: bool) -> None:
        if hasattr(ort, "preload_dlls"):  # from 1.21: finds pip's NVIDIA libraries
            ort.preload_dlls()
        self.device, self.half = device, half
        with device.current():
            self._index = device.xp.cuda.Device().id
        self._sessions: dict[Model, ort.InferenceSession] = {}

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float16 if self.half and tolerates_half(model) else np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer, quick: bool = False) -> BoundRunner:
        if model not in self._sessions:
            self._sessions[model] = cuda_session(model, source.dtype == np.float16, self._index, self.device.stream)
        return BoundRunner(self._sessions[model], "cuda", self._index, source, target)

    def capture(self, work: Work) -> Work:
        return work  # its runs allocate, which a capture forbids

    def on_new_stream(self) -> OrtGpuBackend:
        """A session belongs to one stream, so here each stream has its own copy of the weights."""
        return OrtGpuBackend(self.device.new_stream(), self.half)

    def close(self) -> None:
        self._sessions.clear()
