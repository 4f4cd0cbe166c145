"""Runs a network on any number of finished crops and their band-masked copies, a bounded batch at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from edgefr.backends.base import Backend, largest_batch
from edgefr.core.bands import Bands
from edgefr.core.recent import Recent
from edgefr.engine.stages import finite_copy
from edgefr.models.manifest import Model
from edgefr.ops.mask_bands import FilterBank

# Takes numpy or cupy, a normalised pair (2, 3, size, size) and its bands (bands, 2, 3, size, size). Gives pairs.
MakeVariants = Callable[[Any, Any, Any], Iterable[Any]]
# Gives the caller the device for one step. Other work may use the device between two steps.
Turn = Callable[[], AbstractContextManager[None]]

# In pixels of input. A network's activations, which are most of its memory, grow with that.
_KEPT_NETWORKS = 192 * 112**2
_KEPT_BANKS = 192 * 112**2


class _BatchNetwork:
    """One network, planned for `count` images."""

    def __init__(self, backend: Backend, model: Model, count: int) -> None:
        self._model, self._device, size = model, backend.device, model.crop.size
        self._input = self._device.buffer((count, 3, size, size), backend.input_type(model))
        self._output = self._device.buffer((count, model.manifest.output.width), np.float32, mirrored=True)
        runner, device, output = backend.runner(model, self._input, self._output), self._device, self._output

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
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._networks: Recent[_BatchNetwork] = Recent(_KEPT_NETWORKS)
        self._idle_banks: Recent[list[FilterBank]] = Recent(_KEPT_BANKS)

    def run_masked(
        self, model: Model, crops: np.ndarray, bands: Bands | None, turn: Turn, batch: int | None = None
    ) -> np.ndarray:
        """(crops, slots, output width): slot 0 for the crop itself, then one without each band."""
        step = batch or largest_batch(model.crop.size)

        def batches(bank: FilterBank) -> Iterator[Any]:
            images = bank.out.array
            return (images[start : start + step] for start in range(0, len(images), step))

        outputs = self._run(model, crops, bands, self._backend.input_type(model), batches, turn)
        return outputs.reshape(len(crops), -1, outputs.shape[1])

    def run_variants(self, model: Model, pair: np.ndarray, bands: Bands, make: MakeVariants, turn: Turn) -> np.ndarray:
        """(variants, 2, output width), for the pairs that `make` puts together on the device from `pair`'s bands."""
        xp, step = self._backend.device.xp, largest_batch(model.crop.size)

        def batches(bank: FilterBank) -> Iterator[Any]:
            slots = bank.out.array.reshape(2, bank.slots, *bank.out.shape[1:]).swapaxes(0, 1)
            xp.subtract(slots[0], slots[1:], out=slots[1:])
            images = itertools.chain.from_iterable(make(xp, slots[0], slots[1:]))
            batch, count = xp.empty((step, *slots.shape[2:]), np.float32), 0
            for image in images:
                batch[count], count = image, count + 1  # copied at once, because `make` may go on to change it
                if count == step:
                    yield batch
                    count = 0
            if count:
                yield batch[:count]

        # In float32, because the errors of many bands add up.
        outputs = self._run(model, pair, bands, np.dtype(np.float32), batches, turn)
        return outputs.reshape(-1, 2, outputs.shape[1])

    def _run(
        self,
        model: Model,
        crops: np.ndarray,
        bands: Bands | None,
        dtype: np.dtype,
        batches: Callable[[FilterBank], Iterator[Any]],
        turn: Turn,
    ) -> np.ndarray:
        """Masks `crops` in a filter bank, and runs the network on each of the `batches` that are drawn from it."""
        spec, area = model.manifest.input, model.crop.size**2
        slots = len(bands.ranges(model.crop.size)) if bands else 1
        with turn():
            idle = self._idle_banks.get((spec, dtype, len(crops), bands), list, len(crops) * slots * area)
            # Taken from the list, so that no other thread has it between two turns.
            bank = idle.pop() if idle else FilterBank(self._backend.device, spec, dtype, len(crops), bands)
            bank.mask(crops)
            remaining = batches(bank)
            images = next(remaining)
        outputs = []
        while images is not None:
            with turn():
                plan = partial(_BatchNetwork, self._backend, model, len(images))
                outputs.append(self._networks.get((model, len(images)), plan, len(images) * area).run(images))
                if (images := next(remaining, None)) is None:
                    idle[:] = [bank]
        return np.concatenate(outputs)
