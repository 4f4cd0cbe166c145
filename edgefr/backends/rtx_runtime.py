"""What TensorRT-RTX needs beyond TensorRT when an engine runs: it compiles its kernels then, on the user's GPU."""

from __future__ import annotations

from typing import Any

from edgefr.backends.trt_engines import Engines, Profile
from edgefr.models.manifest import Model


class RtxRuntime:
    """`config` makes an engine's contexts. Their kernels are kept on disk, so that only a first start compiles."""

    def __init__(self, engines: Engines, engine: Any, model: Model, profile: Profile) -> None:
        trt, self.config = engines.trt, engine.create_runtime_config()
        if self.config is None:
            raise engines.failure(f"configure {model.manifest.name}")
        self.config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        # Otherwise it would swap faster kernels in later, when the graph has been captured already.
        self.config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        self._entry, self._kernels = engines.compiled_kernels(model, profile), self.config.create_runtime_cache()
        self._saved = self._entry.read()
        if self._saved is not None and not self._kernels.deserialize(self._saved):  # of another driver
            self._saved = None
        if not self.config.set_runtime_cache(self._kernels):
            raise engines.failure(f"keep the kernels of {model.manifest.name}")

    def save_kernels(self) -> None:
        kernels = self._kernels.serialize()
        if kernels is not None and bytes(kernels) != self._saved:
            self._saved = bytes(kernels)
            self._entry.write(self._saved)
