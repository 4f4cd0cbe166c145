"""TensorRT under one CUDA graph, with CuPy and no torch."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgefr.backends.base import Weights, check_output
from edgefr.backends.rtx_runtime import RtxRuntime
from edgefr.backends.trt_engines import Engines, Profile, profile_for
from edgefr.models.manifest import INPUT, OUTPUT, Model
from edgefr.ops.cuda import Cuda, compute_capability, gpu_identity
from edgefr.ops.device import Buffer, Work


class LoadedEngine:
    """An engine on the GPU, which all streams share."""

    def __init__(self, engines: Engines, model: Model, profile: Profile) -> None:
        self._engines, self._model = engines, model
        self._engine = engines.load(model, profile)
        self._rtx = RtxRuntime(engines, self._engine, model, profile) if engines.rtx else None
        self.scratch_bytes: int = self._engine.device_memory_size_v2

    def new_context(self, source: Buffer, target: Buffer, scratch: Buffer) -> Any:
        engines, name = self._engines, self._model.manifest.name
        options = self._rtx.config if self._rtx else engines.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = self._engine.create_execution_context(options)
        if context is None:
            raise engines.failure(f"make a context for {name}")
        if not context.set_input_shape(INPUT, source.shape):
            raise engines.failure(f"give {name} the shape {source.shape}")
        check_output(self._model, tuple(context.get_tensor_shape(OUTPUT)), target.shape)
        context.set_device_memory(scratch.pointer, self.scratch_bytes)
        for tensor, buffer in ((INPUT, source), (OUTPUT, target)):
            if not context.set_tensor_address(tensor, buffer.pointer):
                raise engines.failure(f"bind the buffers of {name}")
        return context

    def run(self, context: Any, stream: int) -> None:
        if not context.execute_async_v3(stream):
            raise self._engines.failure(f"run {self._model.manifest.name}")

    def save_kernels(self) -> None:
        if self._rtx:
            self._rtx.save_kernels()


class TrtRunner:
    """It is only enqueued under `TrtBackend.capture`."""

    def __init__(self, backend: TrtBackend, loaded: LoadedEngine, source: Buffer, target: Buffer) -> None:
        self._backend, self._loaded, self._source, self._target = backend, loaded, source, target

    def enqueue(self, stream: int) -> None:
        contexts = self._backend.contexts
        if self in contexts:
            self._loaded.run(contexts[self], stream)
            return
        scratch = self._backend.scratch_for(self._loaded, stream)
        contexts[self] = self._loaded.new_context(self._source, self._target, scratch)
        self._loaded.run(contexts[self], stream)
        self._loaded.save_kernels()


class TrtBackend:
    def __init__(self, name: str, device: Cuda, half: bool, weights: Weights | None = None) -> None:
        self.name, self.device, self.half, self._weights = name, device, half, weights or Weights()
        self._engines = self._weights.get(Engines, lambda: Engines(name, half, gpu_identity(), compute_capability()))
        self._scratch: dict[tuple[LoadedEngine, int], Buffer] = {}
        # Those of the graph that is being captured. A graph holds its contexts' state, so each has its own.
        self.contexts: dict[TrtRunner, Any] = {}

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float16 if self._engines.half(model) else np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer, quick: bool = False) -> TrtRunner:
        key = (model, profile_for(model, source.shape))
        return TrtRunner(self, self._weights.get(key, lambda: LoadedEngine(self._engines, *key)), source, target)

    def scratch_for(self, loaded: LoadedEngine, stream: int) -> Buffer:
        """An engine's contexts share their scratch memory if they run on one CUDA stream, where none overlaps."""
        if (loaded, stream) not in self._scratch:
            self._scratch[loaded, stream] = self.device.buffer((max(loaded.scratch_bytes, 1),), np.uint8)
        return self._scratch[loaded, stream]

    def on_new_stream(self) -> TrtBackend:
        return TrtBackend(self.name, self.device.new_stream(), self.half, self._weights)

    def close(self) -> None:
        self._weights.clear()

    def capture(self, work: Work) -> Work:
        try:
            return self.device.capture(work, kept_alive=self.contexts)
        finally:
            self.contexts = {}
