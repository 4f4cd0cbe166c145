"""What an embedder is shown, and what it is judged by: identities' labels, or teachers' embeddings."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from edgefr.engine.pipeline import Pipeline
from edgefr.models.manifest import Input
from edgefr.tools.evaluate.rates import Curve
from edgefr_export import augment, loop
from edgefr_export.embedder.composites import Composites, seen_again
from edgefr_export.embedder.crops import Crops
from edgefr_export.networks.embedders import Embedder

# Teachers cost more than a small student. So a composite is labelled once, and shown `_SHOWINGS` times on average
# while it is among the `_WINDOW` newest. They are labelled `_BLOCK` at a time.
_SHOWINGS, _WINDOW, _BLOCK = 6, 8192, 16
_CENTRE_PHOTOS = 1000


class WithHead(nn.Module):
    def __init__(self, network: Embedder, head: nn.Module) -> None:
        super().__init__()
        self.network, self.head = network, head

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        embeddings = self.network(x).float()
        with torch.autocast(x.device.type, enabled=False):  # a margin is lost in half precision
            return self.head(embeddings, targets)


@dataclass
class _EmbedderTask:
    spec: Input
    crops: Crops
    labels: np.ndarray
    train: np.ndarray  # numbers of crops
    held_out: np.ndarray
    identity: dict[str, Any]
    samples: int
    seed: int

    def _through(self, embed: Callable[[Tensor], Tensor], numbers: np.ndarray, network: Embedder) -> Tensor:
        crops = torch.tensor(np.array([self.crops[int(number)] for number in numbers]))
        device = next(network.parameters()).device
        return torch.cat([embed(augment.normalised(part.to(device), self.spec)) for part in crops.split(32)])

    def validate(self, model: nn.Module) -> dict[str, float]:
        """Over all pairs of unseen identities' photos. The loss is −d′, which still moves when the EER is 0."""
        assert isinstance(model, WithHead)
        network = model.network
        if network.config.architecture == "edge":
            spread = self.train[:: math.ceil(len(self.train) / _CENTRE_PHOTOS)]
            network.centre.copy_(self._through(network.both_ways, spread, network).mean(0))
        found = self._through(lambda x: network.published(x)["embedding"], self.held_out, network)
        embeddings = nn.functional.normalize(found).cpu().double().numpy()
        first, second = np.triu_indices(len(embeddings), 1)
        scores, labels = (embeddings @ embeddings.T)[first, second], self.labels[self.held_out]
        same = labels[first] == labels[second]
        genuine, impostor = scores[same], scores[~same]
        separation = (genuine.mean() - impostor.mean()) / np.sqrt((genuine.var() + impostor.var()) / 2 + 1e-12)
        return {"loss": -float(separation), "eer": Curve.of(genuine, impostor).eer}


@dataclass
class MarginTask(_EmbedderTask):
    def __post_init__(self) -> None:
        self._order = (-1, self.train)

    def sample(self, random: Generator, epoch: int, index: int) -> dict[str, Any]:
        if self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([self.seed, epoch]).permutation(self.train)
        number = int(self._order[1][index % len(self.train)])
        return {"crop": augment.mirror_half(self.crops[number], random), "label": self.labels[number]}

    def loss(self, model: nn.Module, batch: loop.Batch, epoch: int) -> Tensor:
        return model(augment.normalised(batch["crop"], self.spec), batch["label"])


@dataclass
class DistillationTask(_EmbedderTask):
    teachers: Sequence[Pipeline]

    def __post_init__(self) -> None:
        self._composites = Composites(self.crops, self.train.tolist())
        self._taught: dict[int, np.ndarray] = {}  # by block

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"teachers": (), "_taught": {}}  # a loader's process does not run them

    def _composite(self, number: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, number])
        return augment.mirror_half(self._composites.draw(random), random)

    def sample(self, random: Generator, epoch: int, index: int) -> dict[str, Any]:
        newest = _BLOCK + (epoch * self.samples + index) // _SHOWINGS
        number = int(random.integers(max(0, newest - _WINDOW), newest))
        return {"crop": seen_again(augment.mirror_half(self._composite(number), random), random), "number": number}

    def _label(self, number: int) -> np.ndarray:
        block, place = divmod(number, _BLOCK)
        if block not in self._taught:
            faces = [self._composite(block * _BLOCK + index) for index in range(_BLOCK)]
            self._taught[block] = np.hstack([teacher.embed(faces)[:, 0] for teacher in self.teachers])
            if len(self._taught) > 2 * _WINDOW // _BLOCK:
                del self._taught[min(self._taught.keys() - {block})]
        return self._taught[block][place]

    def loss(self, model: nn.Module, batch: loop.Batch, epoch: int) -> Tensor:
        taught = np.array([self._label(number) for number in batch["number"].tolist()])
        return model(augment.normalised(batch["crop"], self.spec), torch.tensor(taught, device=batch["crop"].device))
