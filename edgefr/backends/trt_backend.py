"""TensorRT under one CUDA graph, with CuPy and no torch."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgefr.backends.base import check_output
from edgefr.backends.trt_engines import Engines, Profile, profile_for
from edgefr.models.manifest import INPUT, OUTPUT, Model
from edgefr.ops.cuda import Cuda, gpu_identity
from edgefr.ops.device import Buffer, Work


class TrtRunner:
    def __init__(self, backend: TrtBackend, engine: Any, model: Model, source: Buffer, target: Buffer) -> None:
        self._backend, self._engine, self._model, self._source, self._target = backend, engine, model, source, target
        self._contexts: dict[int, Any] = {}  # a captured graph holds its context's state, so each has its own

    def _new_context(self) -> Any:
        engines, name = self._backend.engines, self._model.manifest.name
        options = []
        if hasattr(engines.trt, "DynamicShapesKernelSpecializationStrategy"):
            # TensorRT-RTX would swap faster kernels in later, when the graph has been captured already.
            options = [self._engine.create_runtime_config()]
            eager = engines.trt.DynamicShapesKernelSpecializationStrategy.EAGER
            options[0].dynamic_shapes_kernel_specialization_strategy = eager
        context = self._engine.create_execution_context(*options)
        if context is None:
            raise engines.failure(f"make a context for {name}")
        if not context.set_input_shape(INPUT, self._source.shape):
            raise engines.failure(f"give {name} the shape {self._source.shape}")
        check_output(self._model, tuple(context.get_tensor_shape(OUTPUT)), self._target.shape)
        # CuPy aligns its allocations to 512 bytes, and TensorRT needs 256.
        for tensor, buffer in ((INPUT, self._source), (OUTPUT, self._target)):
            if not context.set_tensor_address(tensor, buffer.pointer):
                raise engines.failure(f"bind the buffers of {name}")
        return context

    def enqueue(self, stream: int) -> None:
        graph = self._backend.graphs
        if graph not in self._contexts:
            self._contexts[graph] = self._new_context()
        if not self._contexts[graph].execute_async_v3(stream):
            raise self._backend.engines.failure(f"run {self._model.manifest.name}")


class TrtBackend:
    def __init__(self, name: str, device: Cuda, half: bool) -> None:
        self.name, self.device, self.half = name, device, half
        self.engines = Engines(name, half, gpu_identity())
        self.graphs = 0  # captured so far
        self._loaded: dict[tuple[Model, Profile], Any] = {}

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float16 if self.engines.half(model) else np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer) -> TrtRunner:
        key = (model, profile_for(model, source.shape))
        if key not in self._loaded:
            self._loaded[key] = self.engines.load(*key)
        return TrtRunner(self, self._loaded[key], model, source, target)

    def capture(self, work: Work) -> Work:
        self.graphs += 1
        return self.device.capture(work)
