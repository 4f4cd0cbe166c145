"""OpenVINO on the CPU, in float32."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from edgefr.backends.library import LibraryBackend, Network
from edgefr.core.errors import ModelError
from edgefr.models.manifest import Model


def _import_openvino() -> Any:
    """Importing OpenVINO reports usage over the network, unless its telemetry package cannot be imported."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


@functools.cache
def _core(process: int) -> Any:
    """One for each process: a forked child has none of the threads that its parent's core compiles on."""
    return _import_openvino().Core()


class _CompiledNetwork:
    def __init__(self, model: Model, graph: bytes, shape: tuple[int, ...], threads: int) -> None:
        # By default it would take bfloat16 or float16 where a processor has them, which moves a detector's boxes.
        options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        core = _core(os.getpid())
        try:
            network = core.read_model(graph)
            network.reshape(list(shape))
            self._compiled = core.compile_model(network, "CPU", options)
        except RuntimeError as error:
            raise ModelError(f"OpenVINO cannot load {model.manifest.name}: {' '.join(str(error).split())}") from error
        self._idle: list[Any] = []  # a request serves one thread at a time

    def __call__(self, image: np.ndarray) -> np.ndarray:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        values = request.infer(image, share_inputs=True)[0]
        self._idle.append(request)
        return values


class OpenVinoBackend(LibraryBackend):
    name = "openvino"

    def _load(self, model: Model, graph: Callable[[], bytes], shape: tuple[int, ...], threads: int) -> Network:
        key = (model, shape, threads, os.getpid())
        return self._weights.get(key, lambda: _CompiledNetwork(model, graph(), shape, threads))
