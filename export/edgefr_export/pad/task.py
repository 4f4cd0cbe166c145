"""What a PAD model is trained on, and its losses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from msgspec.structs import replace
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scores import attack_scores
from edgefr.engine.stages import cut_out
from edgefr.models.manifest import MAP_SIDE, Input
from edgefr.tools.evaluate.rates import Curve
from edgefr_export import augment
from edgefr_export.loop import Batch
from edgefr_export.pad.faces import LISTED_SHARE, Sample
from edgefr_export.pad.lens import Scene
from edgefr_export.pad.simulation import Simulation, reframe
from edgefr_export.pad.staging import Shot

MAP_WEIGHT_EPOCH = 5  # from here on the map's loss counts a hundredfold
TEACHER_WEIGHT = 0.5
_TEACHER_BATCH = 8
_HELD_OUT_EXTRA = 200  # the most frames of each class that are added to the held-out list


def focal_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """−(1 − pₜ)² log pₜ. With a soft target, the factor is the squared distance from it."""
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    return ((logits.sigmoid() - targets) ** 2 * entropy).mean()


def lmfd_loss(
    outputs: dict[str, Tensor],
    targets: Tensor,
    epoch: int,
    kind: str,
    bona_fide_weight: float = 1,
    cells: Tensor | None = None,
) -> Tensor:
    """`targets` is 1 for bona fide. In the score's loss, such a frame counts as `bona_fide_weight` attacks.

    `cells` are the map's labels, from `map_labels`. Without them each cell has its frame's label, as in the paper.
    """
    with torch.autocast(targets.device.type, enabled=False):
        logits, pixel_map = outputs["logit"].float()[:, 0], outputs["pixel_map"].float()[:, 0]
        if cells is None:
            wanted, known = targets[:, None, None].expand_as(pixel_map), torch.ones_like(pixel_map)
        else:
            wanted, known = 1 - cells[..., 0], cells[..., 1]
        weights = 2 * (1 + (bona_fide_weight - 1) * targets) / (1 + bona_fide_weight)
        penalty = outputs.get("penalty", 0)
        if kind == "bce":
            binary = functional.binary_cross_entropy_with_logits(logits, targets, weights)
            return (binary + functional.binary_cross_entropy(pixel_map.nan_to_num(0.5), wanted, known)) / 2 + penalty
        weight = 100 if epoch >= MAP_WEIGHT_EPOCH else 1
        smooth = (known * functional.smooth_l1_loss(pixel_map, wanted, reduction="none")).mean()
        return weight * smooth + focal_loss(logits, targets, weights) + penalty


def map_labels(carrier: np.ndarray, box: np.ndarray, spec: Input, whole: bool = True) -> np.ndarray:
    """(14, 14, 2): how much of each cell of a crop is carrier, and how far that is known.

    Unless `carrier` is the `whole` of it, nothing is known about the other cells.
    """
    assert spec.crop is not None
    plain = replace(spec, crop=replace(spec.crop, size=4 * MAP_SIDE, white_balance=False))
    crop = cut_out(cv2.cvtColor(augment.as_bytes(255 * carrier), cv2.COLOR_GRAY2BGR), box.tolist(), plain)
    shares = crop[..., 0].reshape(MAP_SIDE, 4, MAP_SIDE, 4).mean((1, 3), np.float32) / 255
    return np.dstack([shares, np.ones_like(shares)] if whole else [np.ones_like(shares), shares])


def _face_as_carrier(shot: Shot, attack: bool) -> np.ndarray:
    """Of a real attack, only the face is known to lie on the carrier."""
    carrier = np.zeros(shot[0].shape[:2], np.float32)
    left, top, right, bottom = np.concatenate([shot[1][:2], shot[1][:2] + shot[1][2:]]).clip(0).astype(int)
    carrier[top:bottom, left:right] = attack
    return carrier


@dataclass
class Pool:
    """One side of a split."""

    listed: Sequence[Sample]
    faces: Sequence[Sample] = ()  # more bona fide pictures, from other cameras
    panoramas: Sequence[Path] = ()
    by_class: list[list[Sample]] = field(init=False)

    def __post_init__(self) -> None:
        self.by_class = [[sample for sample in self.listed if sample.attack == attack] for attack in (False, True)]

    def simulated(self, attack: bool, random: Generator) -> Scene:
        return Simulation(self.faces, self.by_class[0], self.panoramas).frame(attack, random)


@dataclass
class PadTask:
    """Draws new samples for every epoch."""

    spec: Input
    train: Pool
    held_out: Pool
    identity: dict[str, Any]
    samples: int
    seed: int
    kind: str = "focal"
    simulate: bool = False
    teacher: Pipeline | None = None
    listed_share: float = LISTED_SHARE
    bona_fide_weight: float = 1

    def __post_init__(self) -> None:
        self._teacher_specs = [model.manifest.input for model in self.teacher.pack.pad] if self.teacher else []
        self._orders: dict[tuple[int, bool, int], np.ndarray] = {}
        shots = ((sample.load(), sample.attack) for sample in self.held_out.listed)
        crops = [(self._crop(shot), attack) for shot, attack in shots]
        # Early stopping and the threshold should see what training sees, not only the listed camera.
        random, pool = np.random.default_rng(self.seed), self.held_out
        if self.simulate:
            count = min(len(pool.faces), _HELD_OUT_EXTRA) if pool.listed else min(self.samples, _HELD_OUT_EXTRA)
            crops += [(self._crop(pool.simulated(attack, random)[:2]), attack) for attack in (False, True) * count]
        else:
            crops += [(self._crop(sample.load()), False) for sample in pool.faces[:_HELD_OUT_EXTRA]]
        self.held_crops = torch.from_numpy(np.array([crop for crop, _ in crops]))
        self._held_attack = np.array([attack for _, attack in crops])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"teacher": None, "held_crops": None}  # a loader's process needs neither

    def _crop(self, shot: Shot, spec: Input | None = None) -> np.ndarray:
        return cut_out(shot[0], shot[1].tolist(), spec or self.spec)

    def order(self, length: int, epoch: int, attack: bool = False) -> np.ndarray:
        """This epoch's shuffling of one class."""
        if (epoch, attack, length) not in self._orders:
            self._orders = {key: order for key, order in self._orders.items() if key[0] == epoch}
            self._orders[epoch, attack, length] = np.random.default_rng([self.seed, epoch, attack]).permutation(length)
        return self._orders[epoch, attack, length]

    def _listed(self, attack: bool, epoch: int, index: int) -> Shot:
        """Classes alternate, and the smaller one is repeated, so that an epoch is balanced and sees every frame."""
        samples = self.train.by_class[attack]
        return samples[self.order(len(samples), epoch, attack)[index % len(samples)]].load()

    def draw(self, random: Generator, epoch: int, index: int) -> dict[str, Any]:
        """One sample, with its crop as the gate would cut it. With the simulation, its map has labels too."""
        attack = bool((index + index // 2) % 2)  # B A A B: balanced too for each of two processes
        faces = self.train.faces
        can_invent = self.simulate or (bool(faces) and not attack)
        invented = can_invent and (not self.train.listed or random.random() > self.listed_share)
        if invented and self.simulate:
            picture, box, carrier = self.train.simulated(attack, random)
        elif invented:
            picture, box = faces[int(random.integers(len(faces)))].load()
        else:
            picture, box = self._listed(attack, epoch, index // 2)
            if self.simulate and faces:  # its camera and its framing must not be what marks a listed frame
                picture, box = reframe((picture, box), random, (2, 5))
                picture = augment.through_camera(picture, random)
            carrier = _face_as_carrier((picture, box), attack)
        size = box[2:] * np.exp(random.normal(0, 0.05) + random.normal(0, 0.02, 2))
        shot = picture, np.concatenate([box[:2] + (box[2:] - size) / 2 + random.normal(0, 0.03, 2) * size, size])
        teacher = {f"teacher {number}": self._crop(shot, spec) for number, spec in enumerate(self._teacher_specs)}
        cells = {"cells": map_labels(carrier, shot[1], self.spec, invented or not attack)} if self.simulate else {}
        return {"crop": self._crop(shot), "bona_fide": not attack, "invented": invented, **teacher, **cells}

    def sample(self, random: Generator, epoch: int, index: int) -> dict[str, Any]:
        return augmented(self.draw(random, epoch, index), random)

    def targets(self, batch: Batch) -> Tensor:
        """1 for bona fide. A label that nobody checked is softened where the teacher disagrees with it."""
        targets = batch["bona_fide"].float()
        if self.teacher is not None and (rows := batch["invented"]).any():
            scores = []
            for number, pad in enumerate(self.teacher.pack.pad):
                crops = batch[f"teacher {number}"][rows].cpu().numpy()
                scores.append(attack_scores(pad, self.teacher.run_in_batches_of(_TEACHER_BATCH, pad, list(crops))))
            targets[rows] = targets[rows].lerp(torch.tensor(1 - np.mean(scores, axis=0)).to(targets), TEACHER_WEIGHT)
        return targets

    def loss(self, model: nn.Module, batch: Batch, epoch: int) -> Tensor:
        outputs = model(augment.normalised(batch["crop"], self.spec))
        return lmfd_loss(outputs, self.targets(batch), epoch, self.kind, self.bona_fide_weight, batch.get("cells"))

    def logits(self, model: nn.Module, crops: Tensor, rows: Tensor) -> Tensor:
        """Of `crops`, which are these rows of the held-out ones."""
        return model(augment.normalised(crops, self.spec))["logit"]

    def validate(self, model: nn.Module) -> dict[str, float]:
        device, batches = next(model.parameters()).device, torch.arange(len(self.held_crops)).split(32)
        parts = [self.logits(model, self.held_crops[rows].to(device), rows) for rows in batches]
        logits, attack = torch.cat(parts)[:, 0].cpu().double(), self._held_attack
        losses = functional.binary_cross_entropy_with_logits(logits, torch.tensor(~attack).double(), reduction="none")
        scores = (-logits).sigmoid().numpy()
        curve = Curve.of(scores[attack], scores[~attack])
        loss = float(np.average([losses[attack].mean(), losses[~attack].mean()], weights=[1, self.bona_fide_weight]))
        return {"loss": loss, "eer": curve.eer, "threshold": curve.balanced_threshold()}


def augmented(sample: dict[str, Any], random: Generator) -> dict[str, Any]:
    """The paper's: flip, rotation, cutout, channel shift and colour jitter. The map's labels move with the crop."""
    seed = random.integers(2**32)
    moved = {name: _moved(sample[name], np.random.default_rng(seed)) for name in ("crop", "cells") if name in sample}
    if "cells" in moved:
        moved["cells"] = moved["cells"].clip(0, 1)
    if random.random() < 0.25:
        moved["crop"] = augment.cut_out_patch(moved["crop"], random)
    if random.random() < 0.6:
        moved["crop"] = augment.jitter_colour(moved["crop"], random)
    return sample | moved


def _moved(picture: np.ndarray, random: Generator) -> np.ndarray:
    picture = augment.mirror_half(picture, random)
    return augment.rotate(picture, random, 12) if random.random() < 0.4 else picture
