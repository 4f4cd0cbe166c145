"""edgefr's own CPU kernel (kernels/network). A network with other operators goes to a library, in fp32."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Iterable
from functools import partial
from importlib.util import find_spec

import numpy as np

from edgefr import _native
from edgefr.backends.base import Backend, Runner, Weights, check_output, tolerates_half
from edgefr.graph.loading import GRAPH_CODE, load_graph
from edgefr.graph.packed import PackedNetwork, Precision
from edgefr.models.cache import CacheEntry
from edgefr.models.manifest import Model
from edgefr.ops.device import Buffer, Work
from edgefr.ops.host import Host
from edgefr.ops.instructions import PRECISIONS
from edgefr.ops.network import NetworkRunner

_PACKING = ("transformers", "lowering", "building", "steps", "tensors", "memory", "rounding", "packing", "packed")
_CODE = (*GRAPH_CODE, *(f"edgefr.graph.{name}" for name in _PACKING), __name__, _native.__name__)
_LIBRARY = "library"

# By a model's hash and the precision that it was allowed, what its networks came to: precisions, or `_LIBRARY`.
_Loaded = dict[tuple[str, Precision], set[str]]


def _packed_bytes(model: Model, shape: tuple[int, ...], precision: Precision) -> bytes:
    """Empty for a network that the kernel cannot run."""
    # These import onnx, which takes longer than the rest of a start, so they wait for a miss in the cache.
    from edgefr.graph.lowering import lower
    from edgefr.graph.packing import pack
    from edgefr.graph.tensors import NotSupportedError

    try:
        return pack(lower(load_graph(model), shape), math.prod(shape), precision)
    except NotSupportedError as error:
        logging.getLogger("edgefr").info("the native backend leaves %s to a library: %s", model.manifest.name, error)
        return b""


def _load(model: Model, shape: tuple[int, ...], precision: Precision) -> PackedNetwork | None:
    entry = CacheEntry("packed", model, (shape, precision), _CODE)
    data = entry.read_or_build(partial(_packed_bytes, model, shape, precision))
    return PackedNetwork(data) if data else None


class _LibraryRunner:
    def __init__(self, host: Host, runner: Runner) -> None:
        self._host, self._runner = host, runner

    def enqueue(self, stream: int) -> None:
        self._host.outside_kernels(partial(self._runner.enqueue, stream))


class NativeBackend:
    name = "native"
    half = False

    def __init__(
        self, device: Host, exact: bool, weights: Weights | None = None, loaded: _Loaded | None = None
    ) -> None:
        """With `exact`, every product is in fp32. The detector's always are."""
        self.device, self._exact, self._weights = device, exact, weights or Weights()
        self._loaded = {} if loaded is None else loaded

    @functools.cached_property
    def _library(self) -> Backend:
        if find_spec("onnxruntime") is None:  # as on a Jetson
            from edgefr.backends.numpy_backend import NumpyBackend

            return NumpyBackend(self.device, self._weights)
        from edgefr.backends.ort import OrtBackend

        return OrtBackend(self.device, weights=self._weights)

    def _precision(self, quick: bool, model: Model | None = None) -> Precision:
        """The coarsest that a network may use."""
        if self._exact or (model is not None and not tolerates_half(model)):
            return "fp32"
        for_frames, for_explanations = PRECISIONS[self.device.instructions]
        return for_frames if quick else for_explanations

    def describe(self, models: Iterable[Model], quick: bool) -> str:
        """Names the coarsest products of those of `models` that it has loaded, and any library that runs one."""
        keys = ((model.manifest.sha256, self._precision(quick, model)) for model in models)
        used = {each for key in keys for each in self._loaded.get(key, ())} or {self._precision(quick)}
        precision = "int8" if "int8" in used else "int16" if "int16" in used else "fp32"
        if _LIBRARY not in used:
            return f"{self.name} (cpu, {self.device.instructions}, {precision})"
        precision += "+fp32" * (precision != "fp32")
        return f"{self.name}+{self._library.name} (cpu, {self.device.instructions}, {precision})"

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer, quick: bool = False) -> Runner:
        precision = self._precision(quick, model)
        form = (model, source.shape[1:], precision)
        packed = self._weights.get(("native", *form), partial(_load, *form))
        key = (model.manifest.sha256, precision)
        self._loaded[key] = {*self._loaded.get(key, ()), packed.header.precision if packed else _LIBRARY}
        if packed is None:
            return _LibraryRunner(self.device, self._library.runner(model, source, target))
        check_output(model, (1, packed.header.output), target.shape[1:])
        return NetworkRunner(self.device, packed, source, target)

    def capture(self, work: Work) -> Work:
        return self.device.capture(work)

    def on_new_stream(self) -> NativeBackend:
        return NativeBackend(self.device.new_stream(), self._exact, self._weights, self._loaded)

    def close(self) -> None:
        self._weights.clear()
        self.device.close()
