"""Training on samples that are drawn once, so that what is slow is done once too.

That is the simulation, the teacher, and above all a frozen stream, whose tokens are kept in memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.utils.data import default_collate
from tqdm import tqdm

from edgefr_export import augment
from edgefr_export.loop import Batch
from edgefr_export.networks.lmfd import Lmfd
from edgefr_export.pad.task import PadTask, augmented, lmfd_loss

MOST_BY_DEFAULT = 16384  # samples, whose tokens take 3.3 GB with the preset `lmfd-dinov2`
_BATCH = 8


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

    def prepare(self, network: Lmfd) -> None:
        crops, targets = [], []
        for index in tqdm(range(self.samples), "drawing samples", leave=False, disable=None):
            sample = self.draw(np.random.default_rng([self.seed, 0, index]), 0, index)
            crops.append(sample["crop"])
            targets.append(self.targets(default_collate([sample])))
        self._crops, self._targets, self._frozen = np.array(crops), torch.cat(targets), network.frozen is not None
        if self._frozen:
            self._tokens = frozen_tokens(network, torch.from_numpy(self._crops))
            self._held_tokens = frozen_tokens(network, self.held_crops)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_tokens": None, "_held_tokens": None}

    def sample(self, random: Generator, epoch: int, index: int) -> dict[str, Any]:
        # Whole groups of four are shuffled, which keeps every batch balanced.
        group = self.order(-(-self.samples // 4), epoch)[index % self.samples // 4]
        row = (4 * int(group) + index % 4) % self.samples
        crop = self._crops[row]  # a frozen stream's tokens are those of exactly this crop
        return {"crop": crop if self._frozen else augmented(crop, random), "target": self._targets[row], "row": row}

    def loss(self, model: nn.Module, batch: Batch, epoch: int) -> Tensor:
        inputs = augment.normalised(batch["crop"], self.spec)
        tokens = self._tokens[batch["row"].cpu()].to(inputs).unbind(1) if self._frozen else ()
        return lmfd_loss(model(inputs, tokens), batch["target"], epoch, self.kind, self.bona_fide_weight)

    def logits(self, model: nn.Module, crops: Tensor, rows: Tensor) -> Tensor:
        inputs = augment.normalised(crops, self.spec)
        return model(inputs, self._held_tokens[rows].to(inputs).unbind(1) if self._frozen else ())["logit"]
