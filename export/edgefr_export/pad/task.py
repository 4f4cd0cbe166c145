"""What a PAD model is trained on, and its losses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scores import attack_scores
from edgefr.engine.stages import cut_out
from edgefr.models.manifest import Input
from edgefr.tools.evaluate.rates import Curve
from edgefr_export import augment
from edgefr_export.loop import Batch
from edgefr_export.pad.faces import Sample
from edgefr_export.pad.recapture import Shot, recapture, reframe

MAP_WEIGHT_EPOCH = 5  # from here on the map's loss counts a hundredfold
LISTED_SHARE = 0.35  # of each class, where other faces or simulated attacks fill the rest
TEACHER_WEIGHT = 0.25
_HELD_OUT_EXTRA = 300  # other faces, and as many simulated attacks


def focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """−(1 − pₜ)² log pₜ. With a soft target, the factor is the squared distance from it."""
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return ((logits.sigmoid() - targets) ** 2 * entropy).mean()


def lmfd_loss(outputs: dict[str, Tensor], targets: Tensor, epoch: int, kind: str) -> Tensor:
    """`targets` is 1 for bona fide."""
    with torch.autocast(targets.device.type, enabled=False):
        logits, pixel_map = outputs["logit"].float()[:, 0], outputs["pixel_map"].float()
        masks = targets[:, None, None, None].expand_as(pixel_map)
        if kind == "bce":
            binary = functional.binary_cross_entropy_with_logits(logits, targets)
            return (binary + functional.binary_cross_entropy(pixel_map.nan_to_num(0.5), masks)) / 2
        weight = 100 if epoch >= MAP_WEIGHT_EPOCH else 1
        return weight * functional.smooth_l1_loss(pixel_map, masks) + focal_loss(logits, targets)


@dataclass
class Pool:
    """One side of a split."""

    listed: Sequence[Sample]
    faces: Sequence[Sample] = ()  # more bona fide pictures, from other cameras
    by_class: list[list[Sample]] = field(init=False)

    def __post_init__(self) -> None:
        self.by_class = [[sample for sample in self.listed if sample.attack == attack] for attack in (False, True)]

    def any_bona_fide(self, random: Generator) -> Shot:
        samples = self.faces if self.faces and random.random() > LISTED_SHARE else self.by_class[0]
        return samples[int(random.integers(len(samples)))].load()

    def simulated(self, random: Generator) -> Shot:
        return recapture(self.any_bona_fide(random), self.any_bona_fide(random), random)


@dataclass
class PadTask:
    spec: Input
    train: Pool
    held_out: Pool
    identity: dict[str, Any]
    samples: int
    seed: int
    kind: str = "focal"
    simulate: bool = False
    teacher: Pipeline | None = None

    def __post_init__(self) -> None:
        self._teacher_specs = [model.manifest.input for model in self.teacher.pack.pad] if self.teacher else []
        self._orders: dict[tuple[int, bool], np.ndarray] = {}
        shots = ((sample.load(), sample.attack) for sample in self.held_out.listed)
        crops = [(self._crop(shot), attack) for shot, attack in shots]
        # Early stopping and the threshold should see what training sees, not only the listed camera.
        random, faces = np.random.default_rng(self.seed), self.held_out.faces[:_HELD_OUT_EXTRA]
        crops += [(self._crop(sample.load()), False) for sample in faces]
        for _ in range(self.simulate * max(len(faces), len(self.held_out.by_class[0]) // 2)):
            picture, box = self.held_out.simulated(random)
            crops.append((self._crop((augment.through_camera(picture, random), box)), True))
        self._held_crops = torch.from_numpy(np.array([crop for crop, _ in crops]))
        self._held_attack = np.array([attack for _, attack in crops])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"teacher": None, "_held_crops": None}  # a loader's process needs neither

    def _crop(self, shot: Shot, spec: Input | None = None) -> np.ndarray:
        return cut_out(shot[0], shot[1].tolist(), spec or self.spec)

    def _listed(self, attack: bool, epoch: int, index: int) -> Shot:
        """Classes alternate, and the smaller one is repeated, so that an epoch is balanced and sees every frame."""
        samples = self.train.by_class[attack]
        if (epoch, attack) not in self._orders:
            self._orders = {key: order for key, order in self._orders.items() if key[0] == epoch}
            self._orders[epoch, attack] = np.random.default_rng([self.seed, epoch, attack]).permutation(len(samples))
        return samples[self._orders[epoch, attack][index % len(samples)]].load()

    def sample(self, random: Generator, epoch: int, index: int) -> dict[str, Any]:
        attack = bool((index + index // 2) % 2)  # B A A B: balanced too for each of two processes
        invented = (self.simulate if attack else bool(self.train.faces)) and random.random() > LISTED_SHARE
        if invented and attack:
            picture, box = self.train.simulated(random)
        else:
            faces = self.train.faces
            picture, box = (
                faces[int(random.integers(len(faces)))].load() if invented else self._listed(attack, epoch, index // 2)
            )
            if self.simulate:
                picture, box = reframe((picture, box), random, (1.6, 4))
        if self.simulate:
            picture = augment.through_camera(picture, random)
        size = box[2:] * np.exp(random.normal(0, 0.05) + random.normal(0, 0.02, 2))
        shot = picture, np.concatenate([box[:2] + (box[2:] - size) / 2 + random.normal(0, 0.03, 2) * size, size])
        teacher = {f"teacher {number}": self._crop(shot, spec) for number, spec in enumerate(self._teacher_specs)}
        return {"crop": _augmented(self._crop(shot), random), "bona_fide": not attack, "invented": invented, **teacher}

    def loss(self, model: nn.Module, batch: Batch, epoch: int) -> Tensor:
        targets = batch["bona_fide"].float()
        if self.teacher is not None:
            # A label that nobody checked is softened where the teacher disagrees with it.
            scores = [
                attack_scores(pad, self.teacher.run_crops(pad, list(batch[f"teacher {number}"].cpu().numpy()))[:, 0])
                for number, pad in enumerate(self.teacher.pack.pad)
            ]
            taught = torch.tensor(1 - np.mean(scores, axis=0)).to(targets)
            targets = targets.lerp(taught, TEACHER_WEIGHT * batch["invented"].float())
        return lmfd_loss(model(augment.normalised(batch["crop"], self.spec)), targets, epoch, self.kind)

    def validate(self, model: nn.Module) -> dict[str, float]:
        device = next(model.parameters()).device
        parts = [model(augment.normalised(part.to(device), self.spec))["logit"] for part in self._held_crops.split(32)]
        logits, attack = torch.cat(parts)[:, 0].cpu().double(), self._held_attack
        losses = functional.binary_cross_entropy_with_logits(logits, torch.tensor(~attack).double(), reduction="none")
        scores = (-logits).sigmoid().numpy()
        curve = Curve.of(scores[attack], scores[~attack])
        loss = (losses[attack].mean() + losses[~attack].mean()).item() / 2
        return {"loss": loss, "eer": curve.eer, "threshold": curve.balanced_threshold()}


def _augmented(crop: np.ndarray, random: Generator) -> np.ndarray:
    """The paper's: flip, rotation, cutout, channel shift and colour jitter."""
    crop = augment.mirror_half(crop, random)
    if random.random() < 0.4:
        crop = augment.rotate(crop, random, 12)
    if random.random() < 0.25:
        crop = augment.cut_out_patch(crop, random)
    return augment.jitter_colour(crop, random) if random.random() < 0.6 else crop
