"""Runs a network on any number of finished crops and their band-masked copies, a bounded batch at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from edgefr.backends.base import Backend, largest_batch
from edgefr.core.bands import Bands
from edgefr.core.recent import Recent
from edgefr.engine.health import Health
from edgefr.engine.scores import finite_copy
from edgefr.models.manifest import Model
from edgefr.ops.device import Work
from edgefr.ops.mask_bands import FilterBank

# Takes numpy or cupy, a normalised pair (2, 3, size, size) and its bands (bands, 2, 3, size, size). Gives pairs.
MakeVariants = Callable[[Any, Any, Any], Iterable[Any]]

# Of the planned networks, and again of the filter banks. A network's activations grow with its input's pixels.
_KEPT_PIXELS = 192 * 112**2


class _BatchNetwork:
    """One network, planned for `count` images."""

    def __init__(self, backend: Backend, model: Model, count: int, quick: bool) -> None:
        self._model, self._device, size = model, backend.device, model.crop.size
        self._input = self._device.buffer((count, 3, size, size), backend.input_type(model))
        self._output = self._device.buffer((count, model.manifest.output.width), np.float32, mirrored=True)
        runner, device, output = backend.runner(model, self._input, self._output, quick), self._device, self._output

        def enqueue() -> None:
            runner.enqueue(device.stream)
            device.download(output)

        self._replay = backend.capture(enqueue)

    def run(self, images: Any) -> np.ndarray:
        self._input.array[...] = images
        self._replay()
        self._device.synchronize()
        return finite_copy(self._model, self._output.host)


class BatchRunner:
    def __init__(self, backend: Backend, health: Health, give_way: Work | None = None) -> None:
        """`give_way` is called before each step, and may wait. With it, steps are as short as the device allows."""
        self._backend, self._health, self._give_way = backend, health, give_way
        self._networks: Recent[_BatchNetwork] = Recent(_KEPT_PIXELS)
        self._banks: Recent[FilterBank] = Recent(_KEPT_PIXELS)

    def run_masked(self, model: Model, crops: np.ndarray, bands: Bands | None, quick: bool) -> np.ndarray:
        """(crops, slots, output width): slot 0 for the crop itself, then one without each band."""
        images, step = self._masked(model, crops, bands, self._backend.input_type(model)), self._batch_size(model)
        outputs = self._run(model, (images[start : start + step] for start in range(0, len(images), step)), quick)
        return outputs.reshape(len(crops), -1, outputs.shape[1])

    def run_variants(self, model: Model, pair: np.ndarray, bands: Bands, make: MakeVariants) -> np.ndarray:
        """(variants, 2, output width), for the pairs that `make` puts together on the device from `pair`'s bands."""
        xp = self._backend.device.xp
        masked = self._masked(model, pair, bands, np.dtype(np.float32))  # the errors of many bands add up
        slots = masked.reshape(2, -1, *masked.shape[1:]).swapaxes(0, 1)
        xp.subtract(slots[0], slots[1:], out=slots[1:])
        batch = xp.empty((self._batch_size(model), *masked.shape[1:]), np.float32)
        outputs = self._run(model, _in_batches(itertools.chain.from_iterable(make(xp, slots[0], slots[1:])), batch))
        return outputs.reshape(-1, 2, outputs.shape[1])

    def _batch_size(self, model: Model) -> int:
        """A GPU takes a batch in little more time than one image. A CPU that gives way takes one at a time."""
        return 1 if self._give_way and self._backend.device.runs_at_once else largest_batch(model.crop.size)

    def _masked(self, model: Model, crops: np.ndarray, bands: Bands | None, dtype: np.dtype) -> Any:
        """The network's inputs on the device: (crops × slots, 3, size, size)."""
        if self._give_way:
            self._give_way()
        form, size = (model.manifest.input, dtype, len(crops), bands), model.crop.size
        pixels = len(crops) * (len(bands.ranges(size)) if bands else 1) * size**2
        bank = self._banks.get(form, partial(FilterBank, self._backend.device, *form), pixels)
        bank.mask(crops)
        return bank.out.array

    def _run(self, model: Model, batches: Iterable[Any], quick: bool = False) -> np.ndarray:
        outputs = []
        for images in batches:
            if self._give_way:
                self._give_way()
            form = (model, len(images), quick)
            pixels = len(images) * model.crop.size**2
            network = self._networks.get(form, partial(_BatchNetwork, self._backend, *form), pixels)
            with self._health.timing(len(images)):
                outputs.append(network.run(images))
        return np.concatenate(outputs)


def _in_batches(images: Iterable[Any], batch: Any) -> Iterator[Any]:
    """Fills `batch` again and again. Each image is copied at once, because its maker may go on to change it."""
    count = 0
    for image in images:
        batch[count], count = image, count + 1
        if count == len(batch):
            yield batch
            count = 0
    if count:
        yield batch[:count]
