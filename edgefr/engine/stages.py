"""Cropping the followed face, and running a network on it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgefr import _native
from edgefr.backends.base import Backend
from edgefr.core.errors import DeviceError
from edgefr.models.manifest import Input, Model
from edgefr.models.pairs import members_of
from edgefr.ops import scene as sampling
from edgefr.ops.device import Buffer, Host, ResultBlock


def finite_copy(model: Model, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise DeviceError(f"{model.manifest.name} gave an output that is not finite")
    return values.copy()


def cut_out(picture: np.ndarray, box: Sequence[float], spec: Input) -> np.ndarray:
    """The crop that a PAD model is given at the gate, for a face with this box. Training uses it."""
    assert spec.crop is not None
    host, size, picture = Host(), spec.crop.size, np.ascontiguousarray(picture, np.uint8)
    scene, face = (host.buffer((), _native.layouts[name]) for name in ("scene", "face"))
    sampling.place(host, scene, picture)
    face.host["box"], face.host["count"] = box, 1
    pixels, tensor = host.buffer((size, size, 3), np.uint8), host.buffer((1, 3, size, size), np.float32)
    sampling.crop(host, scene, face, spec, pixels, tensor)()
    return pixels.host


def result_bytes(model: Model) -> int:
    """Of a model's crop and its output, which a `FaceBranch` takes from its `ResultBlock`."""
    return 3 * model.crop.size**2 + 4 * model.manifest.output.width


class FaceBranch:
    """Crops the face in `face` out of `scene` for each model of one network, and runs that network."""

    def __init__(self, backend: Backend, network: Model, scene: Buffer, face: Buffer, results: ResultBlock) -> None:
        self.models, self._device = members_of(network), backend.device
        size, kind = network.crop.size, backend.input_type(network)
        self._input = self._device.buffer((1, 3 * len(self.models), size, size), kind)
        self._output = results.take((1, network.manifest.output.width), np.float32)
        self._pixels = [results.take((size, size, 3), np.uint8) for _ in self.models]
        self._crops = []
        for index, (model, pixels) in enumerate(zip(self.models, self._pixels, strict=True)):
            planes = self._input.part(index * 3 * size**2 * kind.itemsize, (1, 3, size, size), kind)
            self._crops.append(sampling.crop(self._device, scene, face, model.manifest.input, pixels, planes))
        self._runner = backend.runner(network, self._input, self._output)

    def enqueue_crops(self) -> None:
        for crop in self._crops:
            crop()

    def enqueue(self) -> None:
        self.enqueue_crops()
        self._runner.enqueue(self._device.stream)

    def crops(self) -> list[np.ndarray]:
        """Each model's crop. This and `outputs` are valid once the results have been downloaded."""
        return [pixels.host.copy() for pixels in self._pixels]

    def outputs(self) -> list[np.ndarray]:
        found, start = [], 0
        for model in self.models:
            found.append(finite_copy(model, self._output.host[0, start : start + model.manifest.output.width]))
            start += model.manifest.output.width
        return found
