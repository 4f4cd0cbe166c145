"""Training on samples that are drawn once, so that what is slow is done once too.

That is the simulation, the teacher, and a frozen stream with no adapters to train, whose tokens are kept in memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from edgefr_export import augment
from edgefr_export.loop import Batch, one_thread
from edgefr_export.networks.lmfd import Lmfd
from edgefr_export.pad.task import PadTask, augmented, lmfd_loss

MOST_BY_DEFAULT = 16384  # samples, whose tokens take 4 GB where they are kept
_BATCH = 8
_DRAWN_TOGETHER = 64


@torch.no_grad()
def frozen_tokens(network: Lmfd, crops: Tensor) -> Tensor:
    """(crops, blocks, tokens, width) in float16, on the CPU."""
    device, found = next(network.parameters()).device, torch.empty(0)
    for start in tqdm(range(0, len(crops), _BATCH), "frozen stream", leave=False, disable=None):
        inputs = augment.normalised(crops[start : start + _BATCH].to(device), network.config.input)
        tokens = torch.stack(network.tokens(inputs), 1)
        if not start:
            found = torch.empty((len(crops), *tokens.shape[1:]), dtype=torch.float16)
        found[start : start + _BATCH] = tokens
    return found


@dataclass
class ReusingTask(PadTask):
    """Every epoch goes through the same samples in a new order. `prepare` draws them."""

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.draw(np.random.default_rng([self.seed, 0, index]), 0, index)

    def prepare(self, network: Lmfd, workers: int) -> None:
        drawn: Any = self
        loader = DataLoader(
            drawn, _DRAWN_TOGETHER, sampler=range(self.samples), num_workers=workers, worker_init_fn=one_thread
        )
        parts: dict[str, list[np.ndarray]] = {}
        for batch in tqdm(loader, "drawing samples", leave=False, disable=None):
            batch["target"] = self.targets(batch)
            for name in batch.keys() & {"crop", "cells", "target"}:
                parts.setdefault(name, []).append(batch[name].numpy().copy())  # out of the loader's shared memory
        self._drawn = {name: np.concatenate(values) for name, values in parts.items()}
        self._frozen = network.has_fixed_tokens
        if self._frozen:
            self._tokens = frozen_tokens(network, torch.from_numpy(self._drawn["crop"]))
            self._held_tokens = frozen_tokens(network, self.held_crops)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_tokens": None, "_held_tokens": None}

    def sample(self, random: Generator, epoch: int, index: int) -> dict[str, Any]:
        # Whole groups of four are shuffled, which keeps every batch balanced.
        group = self.order(-(-self.samples // 4), epoch)[index % self.samples // 4]
        row = (4 * int(group) + index % 4) % self.samples
        sample = {name: values[row] for name, values in self._drawn.items()} | {"row": row}
        return sample if self._frozen else augmented(sample, random)  # kept tokens are those of exactly this crop

    def loss(self, model: nn.Module, batch: Batch, epoch: int) -> Tensor:
        inputs = augment.normalised(batch["crop"], self.spec)
        tokens = self._tokens[batch["row"].cpu()].to(inputs).unbind(1) if self._frozen else ()
        outputs = model(inputs, tokens)
        return lmfd_loss(outputs, batch["target"], epoch, self.kind, self.bona_fide_weight, batch.get("cells"))

    def logits(self, model: nn.Module, crops: Tensor, rows: Tensor) -> Tensor:
        inputs = augment.normalised(crops, self.spec)
        return model(inputs, self._held_tokens[rows].to(inputs).unbind(1) if self._frozen else ())["logit"]
