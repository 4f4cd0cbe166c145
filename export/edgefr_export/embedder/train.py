"""`train-embedder`: from photos of known identities to an exported embedder."""

from __future__ import annotations

import hashlib
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from tqdm import tqdm

from edgefr.errors import InputError
from edgefr.evaluate.embeddings import aligned_crop
from edgefr.evaluate.pair_lists import Photo
from edgefr.evaluate.rates import Curve
from edgefr.images import load_image
from edgefr.models.manifest import Input
from edgefr.pipeline import Pipeline
from edgefr_export import augment, loop
from edgefr_export.embedder.heads import DistillationHead, MarginHead
from edgefr_export.exporting import export_trained
from edgefr_export.networks.embedders import Embedder
from edgefr_export.recipe import Recipe

_HELD_OUT_PHOTOS = 2000  # at most, and at most 10 for one identity


class Crops:
    """Aligned crops by number. Photos are aligned once, into a file; finished crops are read where they are."""

    def __init__(self, photos: Sequence[Photo], size: int, pipeline: Pipeline | None, store: Path) -> None:
        self.photos, self._shape, self._store = list(photos), (size, size, 3), store if pipeline else None
        if pipeline is None:
            return
        self.photos = []
        with store.open("wb") as file:
            for photo in tqdm(photos, "aligning", leave=False, disable=None):
                if (crop := aligned_crop(pipeline, photo.path)) is not None:
                    self._check(crop, photo).tofile(file)
                    self.photos.append(photo)

    def _check(self, crop: np.ndarray, photo: Photo) -> np.ndarray:
        if crop.shape != self._shape:
            raise InputError(f"{photo.path}: expected an aligned crop of {self._shape[:2]}, got {crop.shape[:2]}")
        return crop

    def __getitem__(self, index: int) -> np.ndarray:
        if self._store is None:
            return np.array(self._check(load_image(self.photos[index].path), self.photos[index]))
        count = int(np.prod(self._shape))
        return np.fromfile(self._store, np.uint8, count, offset=index * count).reshape(self._shape)


class WithHead(nn.Module):
    def __init__(self, network: Embedder, head: nn.Module) -> None:
        super().__init__()
        self.network, self.head = network, head

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        embeddings = self.network(x).float()
        with torch.autocast(x.device.type, enabled=False):  # a margin is lost in half precision
            return self.head(embeddings, targets)


@dataclass
class EmbedderTask:
    spec: Input
    crops: Crops
    labels: np.ndarray
    train: np.ndarray  # numbers of crops
    held_out: np.ndarray
    teachers: Sequence[Pipeline]
    identity: dict[str, Any]
    samples: int
    seed: int

    def __post_init__(self) -> None:
        self._distilling, self._order = bool(self.teachers), (-1, self.train)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"teachers": ()}  # a loader's process does not run them

    def sample(self, random: Generator, epoch: int, index: int) -> dict[str, Any]:
        if self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([self.seed, epoch]).permutation(self.train)
        number = int(self._order[1][index % len(self.train)])
        crop = self.crops[number]
        if random.random() < 0.5:
            crop = np.ascontiguousarray(crop[:, ::-1])
        if self._distilling:  # the teacher labels whatever comes out, so stronger changes cost nothing
            crop = augment.through_camera(augment.rotate(crop, random, 6), random)
        return {"crop": crop, "label": self.labels[number]}

    def loss(self, model: nn.Module, batch: loop.Batch, epoch: int) -> Tensor:
        targets = batch["label"]
        if self.teachers:
            crops = list(batch["crop"].cpu().numpy())
            targets = torch.tensor(np.hstack([teacher.embed(crops)[:, 0] for teacher in self.teachers])).to(
                targets.device
            )
        return model(augment.normalised(batch["crop"], self.spec), targets)

    def validate(self, model: nn.Module) -> dict[str, float]:
        """Over all pairs of unseen identities' photos. The loss is −d′, which still moves when the EER is 0."""
        assert isinstance(model, WithHead)
        crops = torch.tensor(np.array([self.crops[int(number)] for number in self.held_out]))
        device = next(model.parameters()).device
        parts = [model.network(augment.normalised(part.to(device), self.spec)) for part in crops.split(32)]
        embeddings = nn.functional.normalize(torch.cat(parts)).cpu().double().numpy()
        first, second = np.triu_indices(len(crops), 1)
        scores, labels = (embeddings @ embeddings.T)[first, second], self.labels[self.held_out]
        same = labels[first] == labels[second]
        genuine, impostor = scores[same], scores[~same]
        separation = (genuine.mean() - impostor.mean()) / np.sqrt((genuine.var() + impostor.var()) / 2 + 1e-12)
        return {"loss": -float(separation), "eer": Curve.of(genuine, impostor).eer}


def _split(photos: Sequence[Photo], seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels that count the training identities from 0, and the numbers of the training and the held-out photos."""
    _, labels, counts = np.unique([photo.subject for photo in photos], return_inverse=True, return_counts=True)
    repeated = np.random.default_rng(seed).permutation(np.flatnonzero(counts > 1))
    if len(repeated) < 2 or len(counts) < 4:
        raise InputError(
            f"expected 4 or more identities, 2 of them with several faces, got {len(counts)} and {len(repeated)}"
        )
    unseen = repeated[: np.clip(len(repeated) // 10, 2, _HELD_OUT_PHOTOS // 10)]
    held_out = np.concatenate([np.flatnonzero(labels == label)[:10] for label in unseen])
    renumbered = np.argsort(np.argsort(np.isin(np.arange(len(counts)), unseen), kind="stable"))
    return renumbered[labels], np.flatnonzero(~np.isin(labels, unseen)), held_out


def train_embedder(
    network: Embedder,
    photos: Sequence[Photo],
    aligner: Pipeline | None,
    objective: str | Sequence[Pipeline],
    samples: int | None,
    recipe: Recipe,
    folder: Path,
    device: torch.device,
) -> dict[str, Any]:
    """`objective` is a margin loss's name, or the teachers. With no `aligner`, the photos are finished crops."""
    config, teachers = network.config, [] if isinstance(objective, str) else objective
    if any(teacher.pack.embedder.crop.size != config.crop.size for teacher in teachers):
        raise InputError(f"expected teachers that take crops of {config.crop.size} pixels")
    with tempfile.TemporaryDirectory(prefix="edgefr-crops-") as scratch:
        crops = Crops(photos, config.crop.size, aligner, Path(scratch, "crops"))
        labels, train, held_out = _split(crops.photos, recipe.seed)
        identities, manifests = int(labels[train].max()) + 1, [teacher.pack.embedder.manifest for teacher in teachers]
        if loop.rank() == 0:
            missed = len(photos) - len(crops.photos)
            print(
                f"{len(train)} photos of {identities} identities, {len(held_out)} held out, {missed} faceless",
                file=sys.stderr,
            )
        head = (
            MarginHead(objective, config.width, identities)
            if isinstance(objective, str)
            else DistillationHead(config.width, [manifest.output.width for manifest in manifests])
        )
        files = hashlib.sha256(repr([(photo.path.name, photo.subject) for photo in crops.photos]).encode()).hexdigest()
        identity = {
            "network": msgspec.to_builtins(config),
            "data": [files, samples],
            "loss": [manifest.sha256 for manifest in manifests] or objective,
        }
        count = samples or len(train)
        task = EmbedderTask(config.input, crops, labels, train, held_out, teachers, identity, count, recipe.seed)
        state = loop.fit(WithHead(network, head), task, recipe, folder, device)
    return export_trained(network, state, folder) if loop.rank() == 0 else {}
