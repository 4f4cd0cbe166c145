"""Running a model on face crops: on the followed face, or on a batch of finished crops."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from edgefr import _native
from edgefr.backends.base import Backend
from edgefr.errors import DeviceError
from edgefr.models.manifest import Input, Model
from edgefr.ops import sampling
from edgefr.ops.bands import Bands
from edgefr.ops.device import Buffer, Host, Work
from edgefr.ops.filter_bank import FilterBank

# Takes numpy or cupy, a normalised pair (2, 3, size, size) and its bands (bands, 2, 3, size, size). Gives pairs.
MakeVariants = Callable[[Any, Any, Any], Iterable[Any]]


def _finite(model: Model, values: np.ndarray) -> np.ndarray:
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


class FaceBranch:
    """Crops the face in `face` out of `scene`, and runs one model on it."""

    def __init__(self, backend: Backend, model: Model, scene: Buffer, face: Buffer) -> None:
        self.model, self._device = model, backend.device
        size = model.crop.size
        self._pixels = self._device.buffer((size, size, 3), np.uint8, mirrored=True)
        self._input = self._device.buffer((1, 3, size, size), backend.input_type(model))
        self._output = self._device.buffer((1, model.manifest.output.width), np.float32, mirrored=True)
        self._crop = sampling.crop(self._device, scene, face, model.manifest.input, self._pixels, self._input)
        self._runner = backend.runner(model, self._input, self._output)

    def enqueue_crop(self) -> None:
        self._crop()
        self._device.download(self._pixels)

    def enqueue(self) -> None:
        self._crop()
        self._runner.enqueue(self._device.stream)
        self._device.download(self._output)
        self._device.download(self._pixels)

    def pixels(self) -> np.ndarray:
        return self._pixels.host.copy()

    def output(self) -> np.ndarray:
        return _finite(self.model, self._output.host[0])


def _captured(backend: Backend, model: Model, source: Buffer, target: Buffer) -> Work:
    """The network and the download of its output. The filter bank stays outside, because cuFFT allocates as it runs."""
    runner, device = backend.runner(model, source, target), backend.device

    def enqueue() -> None:
        runner.enqueue(device.stream)
        device.download(target)

    return backend.capture(enqueue)


class CropBatch:
    """Runs one model on `count` crops, and with `bands` on every masked copy of each as well."""

    def __init__(self, backend: Backend, model: Model, count: int, bands: Bands | None) -> None:
        self._model, self._device = model, backend.device
        self._bank = FilterBank(self._device, model.manifest.input, backend.input_type(model), count, bands)
        self._output = self._device.buffer((count * self._bank.slots, model.manifest.output.width), np.float32, True)
        self._network = _captured(backend, model, self._bank.out, self._output)
        self.size = self._bank.out.array.nbytes

    def run(self, crops: np.ndarray) -> np.ndarray:
        """(count, size, size, 3) to (count, slots, output width)."""
        self._bank.mask(crops)
        self._network()
        self._device.synchronize()
        return _finite(self._model, self._output.host).reshape(len(crops), self._bank.slots, -1)


class SlicedBatch:
    """`CropBatch` on a CPU, one image at a time, so that frames can pass in between."""

    def __init__(self, backend: Backend, model: Model, count: int, bands: Bands | None) -> None:
        self._model, device = model, backend.device
        self._bank = FilterBank(device, model.manifest.input, backend.input_type(model), count, bands)
        self._input = device.buffer((1, *self._bank.out.shape[1:]), self._bank.out.dtype)
        self._output = device.buffer((1, model.manifest.output.width), np.float32)
        self._network = _captured(backend, model, self._input, self._output)
        self.size = self._bank.out.array.nbytes

    def run(self, crops: np.ndarray, turn: Callable[[], AbstractContextManager[None]]) -> np.ndarray:
        with turn():
            self._bank.mask(crops)
        outputs = []
        for image in self._bank.out.array:
            with turn():
                self._input.array[0] = image
                self._network()
            outputs.append(_finite(self._model, self._output.host))
        return np.reshape(outputs, (len(crops), self._bank.slots, -1))


class Variants:
    """Runs one model on images that are put together, on the device, from a pair's own bands."""

    def __init__(self, backend: Backend, model: Model, bands: Bands) -> None:
        self._model, self._device, size = model, backend.device, model.crop.size
        # In float32, because the errors of many bands add up.
        self._bank = FilterBank(self._device, model.manifest.input, np.dtype(np.float32), 2, bands)
        self._pairs = 1 if self._device.name == "cpu" else 32  # in one run of the network
        self._input = self._device.buffer((2 * self._pairs, 3, size, size), backend.input_type(model))
        self._output = self._device.buffer((2 * self._pairs, model.manifest.output.width), np.float32, True)
        self._network = _captured(backend, model, self._input, self._output)
        self.size = self._bank.out.array.nbytes

    def run(self, crops: np.ndarray, make: MakeVariants) -> np.ndarray:
        """(variants, 2, output width)."""
        self._bank.mask(crops)
        slots = self._bank.out.array.reshape(2, self._bank.slots, *self._input.shape[1:]).swapaxes(0, 1)
        self._device.xp.subtract(slots[0], slots[1:], out=slots[1:])
        inputs = self._input.array.reshape(self._pairs, *slots.shape[1:])
        outputs: list[np.ndarray] = []
        variants = iter(make(self._device.xp, slots[0], slots[1:]))
        while True:
            count = 0
            for count, variant in enumerate(itertools.islice(variants, self._pairs), 1):
                inputs[count - 1] = variant
            if not count:
                return np.concatenate(outputs)
            self._network()
            self._device.synchronize()
            outputs.append(_finite(self._model, self._output.host.reshape(self._pairs, 2, -1)[:count]))
