"""`train-detector`: from unlabelled photos to an exported detector."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from edgefr.core.errors import InputError
from edgefr.engine.pipeline import Pipeline
from edgefr.tools.evaluate.pair_lists import Photo
from edgefr_export import loop
from edgefr_export.detector.labels import label
from edgefr_export.detector.task import DetectorTask
from edgefr_export.exporting import export_trained
from edgefr_export.lineage import Lineage
from edgefr_export.networks.detector import Detector
from edgefr_export.recipe import Recipe

_HELD_OUT = 0.03  # of the subjects


def train_detector(
    network: Detector,
    photos: Sequence[Photo],
    teacher: Pipeline,
    samples: int | None,
    recipe: Recipe,
    lineage: Lineage,
    folder: Path,
    device: torch.device,
) -> dict[str, Any]:
    subjects = np.random.default_rng(recipe.seed).permutation(sorted({photo.subject for photo in photos}))
    unseen = set(subjects[: max(1, round(_HELD_OUT * len(subjects)))].tolist())
    sides = []
    for held_out, name in enumerate(("training", "held-out")):
        paths = [photo.path for photo in photos if (photo.subject in unseen) == held_out]
        sides.append(list(zip(paths, label(teacher.backend, teacher.pack.detector, paths), strict=True)))
        count = sum(int(faces["sure"].sum()) for _, faces in sides[-1])
        if not count:
            raise InputError(f"expected faces of 2 or more subjects, but the {len(paths)} {name} photos show none")
        if loop.rank() == 0:
            print(f"{name}: {count} faces in {len(paths)} photos", file=sys.stderr)
    files = loop.fingerprint([(photo.path.name, photo.subject) for photo in photos])
    identity = {
        "network": msgspec.to_builtins(network.config),
        "data": [files, samples],
        "loss": teacher.pack.detector.manifest.sha256,
    }
    task = DetectorTask(network.config.input, sides[0], sides[1], identity, samples or len(sides[0]))
    lineage += Lineage.of(teacher.pack.detector.manifest)  # no data is recorded: a detector is never calibrated
    state = loop.fit(network, task, recipe, folder, device, lineage)
    return export_trained(network, state, folder) if loop.rank() == 0 else {}
