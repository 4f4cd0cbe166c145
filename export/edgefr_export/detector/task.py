"""What a detector's cells should give, and the loss on it. `Cells::decode` in kernels/faces.h is the inverse."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import default_collate

from edgefr.models.manifest import Input
from edgefr_export import augment, loop
from edgefr_export.detector import scenes
from edgefr_export.networks.detector import CELL, STRIDES

_CELLS_ACROSS = 5  # a stride answers for the faces that span about this many of its cells
_BACKGROUND = 4  # the weight of its cells: a photo has far more of them than a training scene
_VALIDATION_SCENES = 512


@functools.cache
def _cells() -> tuple[np.ndarray, np.ndarray]:
    """Each cell's column and row, and its stride."""
    places = [np.indices((scenes.SIDE // stride,) * 2)[::-1].reshape(2, -1).T for stride in STRIDES]
    return np.concatenate(places), np.repeat(STRIDES, [len(level) for level in places])


def encode(faces: np.ndarray) -> dict[str, np.ndarray]:
    """A cell's score fades with its distance from a face, in place and in scale, so that scores change smoothly."""
    places, strides = _cells()
    target, counts = np.zeros((len(strides), CELL), np.float32), np.ones(len(strides), np.float32)
    for face in faces:
        size = np.sqrt(face["size"].prod())
        distance = np.hypot(*(places * strides[:, None] - face["points"][0]).T)
        if not face["sure"]:
            counts[distance < 0.4 * size + 0.75 * strides] = 0
            continue
        suited = np.clip(size / _CELLS_ACROSS, STRIDES[0], STRIDES[-1])
        score = (2 - distance / np.maximum(0.75 * strides, 0.13 * size)).clip(0, 1)
        score *= (2.2 - 2 * np.abs(np.log2(suited / strides))).clip(0, 1)
        own = score > target[:, 0]
        stride, place = strides[own, None], places[own]
        centre = face["points"][0] / stride - place
        landmarks = (face["points"][1:] - 0.5) / stride[..., None] - place[:, None]
        target[own] = np.hstack([score[own, None], centre, np.log(face["size"] / stride), landmarks.reshape(-1, 10)])
    return {"target": target, "counts": np.maximum(counts, target[:, 0] > 0)}


def _losses(cells: Tensor, batch: loop.Batch) -> dict[str, Tensor]:
    """`landmarks` is their mean error along an axis, over the face's size."""
    target, wanted = batch["target"], batch["target"][..., 0]
    total = wanted.sum().clamp(min=1)
    # The quality focal loss, which leaves out the many cells that are already right.
    focus = batch["counts"] * (cells[..., 0].sigmoid() - wanted).abs() * torch.where(wanted > 0, 1, _BACKGROUND)
    score = (focus * functional.binary_cross_entropy_with_logits(cells[..., 0], wanted, reduction="none")).sum()
    own = wanted > 0
    errors, span = (cells[own] - target[own]).abs() * wanted[own, None], target[own][:, 3:5].mean(1, keepdim=True).exp()
    box = (errors[:, 1:3] / span + errors[:, 3:5]).sum() / 4
    landmarks = (errors[:, 5:] / span).sum() / 10
    return {"loss": (score + 3 * box + 20 * landmarks) / total, "landmarks": landmarks / total}


@dataclass
class DetectorTask:
    spec: Input
    train: Sequence[scenes.Labelled]
    held_out: Sequence[scenes.Labelled]
    identity: dict[str, Any]
    samples: int

    @staticmethod
    def _scene(sources: Sequence[scenes.Labelled], random: Generator) -> dict[str, Any]:
        picture, faces = scenes.draw(sources, random)
        return {"picture": picture, **encode(faces)}

    def sample(self, random: Generator, epoch: int, index: int) -> dict[str, Any]:
        return self._scene(self.train, random)

    def loss(self, model: nn.Module, batch: loop.Batch, epoch: int) -> Tensor:
        return _losses(model(augment.normalised(batch["picture"], self.spec)), batch)["loss"]

    def validate(self, model: nn.Module) -> dict[str, float]:
        """The same scenes each time, made from the held-out subjects' photos."""
        random, device = np.random.default_rng(0), next(model.parameters()).device
        batch = default_collate([self._scene(self.held_out, random) for _ in range(_VALIDATION_SCENES)])
        batch = {name: value.to(device) for name, value in batch.items()}
        cells = torch.cat([model(augment.normalised(part, self.spec)) for part in batch["picture"].split(32)])
        return {name: float(value) for name, value in _losses(cells, batch).items()}
