"""Builds and caches TensorRT engines, by one path for TensorRT 10.3 to 11 and for TensorRT-RTX."""

from __future__ import annotations

import functools
import importlib
import logging
import platform
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from edgefr.backends.base import FRAME_SIDE, LARGEST_SIDE, largest_batch, tolerates_half
from edgefr.core.bands import Bands
from edgefr.core.errors import DeviceError, ModelError
from edgefr.graph.loading import GRAPH_CODE, load_graph
from edgefr.models.cache import CacheEntry
from edgefr.models.manifest import INPUT, Model
from edgefr.models.pack import Pack
from edgefr.models.pairs import grouped, members_of

Shape = tuple[int, ...]
MODULES = {"tensorrt": "tensorrt", "tensorrt-rtx": "tensorrt_rtx"}

_CODE = (*GRAPH_CODE, __name__)
_TURING = 75
_USUAL_BATCH = 32  # an explanation with the default bands is no larger
_log = logging.getLogger("edgefr")


@dataclass(frozen=True)
class Profile:
    """The input shapes that one engine serves."""

    least: Shape
    usual: Shape
    most: Shape

    def __str__(self) -> str:
        return f"{'up to ' * (self.least != self.most)}{'×'.join(map(str, self.most))}"


def profile_for(model: Model, shape: Shape) -> Profile:
    """Few engines, each tuned for its commonest shape: a frame's, an explanation's, or a fine explanation's."""
    if model.manifest.role == "detector":
        if max(shape[2:]) <= FRAME_SIDE:
            return Profile((1, 3, 32, 32), (1, 3, 256, FRAME_SIDE), (1, 3, FRAME_SIDE, FRAME_SIDE))
        return Profile((1, 3, 32, 32), (1, 3, 640, 640), (1, 3, LARGEST_SIDE, LARGEST_SIDE))
    batch, rest = shape[0], shape[1:]
    if batch == 1:
        return Profile(shape, shape, shape)
    largest, usual = largest_batch(rest[1]), 2 * len(Bands().ranges(rest[1]))
    most = min(largest, _USUAL_BATCH) if batch <= _USUAL_BATCH else largest
    return Profile((1, *rest), (min(usual, most) if most <= _USUAL_BATCH else most, *rest), (most, *rest))


def pack_profiles(pack: Pack, bands: Bands) -> Iterator[tuple[Model, Profile]]:
    """Every engine that photos, frames and explanations with `bands` need."""
    for side in (FRAME_SIDE, LARGEST_SIDE):
        yield pack.detector, profile_for(pack.detector, (1, 3, side, side))
    for pair in grouped(pack.pad):
        if len(members_of(pair)) > 1:
            yield pair, profile_for(pair, (1, 6, pair.crop.size, pair.crop.size))
    for model in (pack.embedder, *pack.pad):
        size = model.crop.size
        images = len(bands.ranges(size)) * (2 if model is pack.embedder else 1)
        batches = [min(count, largest_batch(size)) for count in (1, 2, images)]
        for profile in dict.fromkeys(profile_for(model, (batch, 3, size, size)) for batch in batches):
            yield model, profile
        for view in model.views().values():
            yield view, profile_for(model, (1, 3, size, size))


class Engines:
    def __init__(self, backend: str, half: bool, gpu: str, capability: int = 0) -> None:
        """`gpu` names the device, and `capability` is its compute capability. TensorRT-RTX builds without either."""
        try:
            self.trt: Any = importlib.import_module(MODULES[backend])
        except (ImportError, OSError) as error:
            raise DeviceError(f"cannot load {backend} ({error}): install edgefr's `{backend}` extra") from error
        self.rtx, self._half, self._gpu = backend == "tensorrt-rtx", half, gpu
        if not self.rtx and tuple(map(int, self.trt.__version__.split(".")[:2])) < (10, 3):
            raise DeviceError(f"expected TensorRT 10.3 or later, got {self.trt.__version__}")
        # TensorRT-RTX builds one engine for all its GPUs from Ampere on, and another for Turing.
        self._turing = self.rtx and capability == _TURING
        target = ("Turing" if self._turing else "Ampere and later") if self.rtx else gpu
        self._platform = [backend, self.trt.__version__, platform.system(), platform.machine(), target]
        self._logger = _shared_logger(self.trt)
        self._runtime: Any = None

    def half(self, model: Model) -> bool:
        return self._half and tolerates_half(model)

    def failure(self, what: str) -> DeviceError:
        return DeviceError(f"TensorRT cannot {what}: {self._logger.take()}")

    def plan(self, model: Model, profile: Profile, refresh: bool = False, must_store: bool = False) -> bytes:
        """The serialised engine, from the cache if it is there."""
        half = self.half(model)
        entry = CacheEntry("engines", model, [*self._platform, half, profile], _CODE)
        return entry.read_or_build(lambda: self._build(model, profile, half), refresh, must_store)

    def compiled_kernels(self, model: Model, profile: Profile) -> CacheEntry:
        """Where the kernels are kept that TensorRT-RTX compiles for this very GPU when an engine first runs."""
        return CacheEntry("kernels", model, [*self._platform, self.half(model), profile, self._gpu], _CODE)

    def load(self, model: Model, profile: Profile) -> Any:
        self._runtime = self._runtime or self.trt.Runtime(self._logger)
        for refresh in (False, True):  # a driver or a platform can outdate an engine under the same key
            if engine := self._runtime.deserialize_cuda_engine(self.plan(model, profile, refresh)):
                return engine
        raise self.failure(f"load the engine of {model.manifest.name}")

    def _build(self, model: Model, profile: Profile, half: bool) -> bytes:
        trt, name = self.trt, model.manifest.name
        _log.warning("building a TensorRT engine for %s, %s; `edgefr build` does this ahead of time", name, profile)
        # TensorRT-RTX has no float32 matrix product for Turing.
        graph = load_graph(model, half, keep_int8=True, half_products=self._turing)
        free = tuple(
            low if low == high else axis for low, high, axis in zip(profile.least, profile.most, "nchw", strict=True)
        )
        try:
            builder = trt.Builder(self._logger)
        except TypeError as error:  # how the bindings report a builder that could not start
            raise self.failure("start") from error
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        config = builder.create_builder_config()
        if network is None or config is None:
            raise self.failure(f"start building {name}")
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse(graph.serialize(free)):
            raise ModelError(f"TensorRT cannot parse {name}: {parser.get_error(0).desc()}")
        config.clear_flag(trt.BuilderFlag.TF32)  # what is left in float32 is so because it needs that precision
        config.max_aux_streams = 0  # the frame's branches overlap already
        if self.rtx:
            config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or it may allocate inside a capture
        if self._turing:
            config.num_compute_capabilities = 1
            if not config.set_compute_capability(trt.ComputeCapability.SM75, 0):
                raise self.failure(f"build {name} for a Turing GPU")
        if profile.least != profile.most:
            shapes = builder.create_optimization_profile()
            shapes.set_shape(INPUT, profile.least, profile.usual, profile.most)
            if config.add_optimization_profile(shapes) < 0:
                raise self.failure(f"take the shapes {profile} for {name}")
        plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise self.failure(f"build {name}")
        return bytes(plan)


@functools.cache
def _shared_logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given for the life of the process."""

    class Errors(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self._last: deque[str] = deque(maxlen=2)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self._last.append(message)

        def take(self) -> str:
            text = " ".join(self._last) or "it gave no reason"
            self._last.clear()
            return text

    return Errors()
