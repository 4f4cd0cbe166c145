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

from edgefr.backends.base import FRAME_SIDE, LARGEST_SIDE, tolerates_half
from edgefr.errors import DeviceError, ModelError
from edgefr.models.cache import cached
from edgefr.models.manifest import INPUT, Model
from edgefr.models.pack import Pack
from edgefr.models.prepare import prepare
from edgefr.ops.bands import Bands

Shape = tuple[int, ...]
MODULES = {"tensorrt": "tensorrt", "tensorrt-rtx": "tensorrt_rtx"}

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
    most = 32 if batch <= 32 else max(256, 1 << (batch - 1).bit_length())
    return Profile((1, *rest), (len(Bands(8 if most == 32 else 1).ranges(rest[1])), *rest), (most, *rest))


def pack_profiles(pack: Pack, bands: Bands) -> Iterator[tuple[Model, Profile]]:
    """Every engine that photos, frames and explanations with `bands` need."""
    for side in (FRAME_SIDE, LARGEST_SIDE):
        yield pack.detector, profile_for(pack.detector, (1, 3, side, side))
    for model in (pack.embedder, *pack.pad):
        size = model.crop.size
        slots = [len(each.ranges(size)) for each in (Bands(), bands)]
        batches = [1, *slots, *(2 * count for count in slots if model is pack.embedder)]
        for profile in dict.fromkeys(profile_for(model, (batch, 3, size, size)) for batch in batches):
            yield model, profile
        for view in model.views().values():
            yield view, profile_for(model, (1, 3, size, size))


class Engines:
    def __init__(self, backend: str, half: bool, gpu: str) -> None:
        """`gpu` names the device, for the cache's key."""
        try:
            self.trt: Any = importlib.import_module(MODULES[backend])
        except (ImportError, OSError) as error:
            raise DeviceError(f"cannot load {backend} ({error}): install edgefr's `{backend}` extra") from error
        # TensorRT-RTX builds for all its GPUs at once, and specialises when an engine loads.
        target = gpu if backend == "tensorrt" else "any"
        self._half, self._key = half, [backend, self.trt.__version__, platform.system(), platform.machine(), target]
        if backend == "tensorrt" and tuple(map(int, self.trt.__version__.split(".")[:2])) < (10, 3):
            raise DeviceError(f"expected TensorRT 10.3 or later, got {self.trt.__version__}")
        self._logger = _shared_logger(self.trt)
        self._runtime: Any = None

    def half(self, model: Model) -> bool:
        return self._half and tolerates_half(model)

    def failure(self, what: str) -> DeviceError:
        return DeviceError(f"TensorRT cannot {what}: {self._logger.take()}")

    def plan(self, model: Model, profile: Profile, refresh: bool = False, must_store: bool = False) -> bytes:
        """The serialised engine, from the cache if it is there."""
        recipe = [*self._key, self.half(model), profile]
        return cached(model, "engines", recipe, lambda data: self._build(model, data, profile), refresh, must_store)

    def load(self, model: Model, profile: Profile) -> Any:
        self._runtime = self._runtime or self.trt.Runtime(self._logger)
        for refresh in (False, True):  # a driver or a platform can outdate an engine under the same key
            if engine := self._runtime.deserialize_cuda_engine(self.plan(model, profile, refresh)):
                return engine
        raise self.failure(f"load the engine of {model.manifest.name}")

    def _build(self, model: Model, data: bytes, profile: Profile) -> bytes:
        trt, name = self.trt, model.manifest.name
        _log.warning("building a TensorRT engine for %s, %s; `edgefr build` does this ahead of time", name, profile)
        graph = prepare(data, model.manifest, half=self.half(model), keep_int8=True)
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
