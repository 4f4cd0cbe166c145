"""`train-embedder`: from photos of known identities to an exported embedder."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from edgefr.core.errors import InputError
from edgefr.engine.pipeline import Pipeline
from edgefr.tools.evaluate.pair_lists import Photo
from edgefr.tools.evaluate.training_data import fingerprint_data
from edgefr_export import loop
from edgefr_export.embedder.crops import Crops
from edgefr_export.embedder.heads import DistillationHead, MarginHead
from edgefr_export.embedder.tasks import DistillationTask, MarginTask, WithHead
from edgefr_export.exporting import export_trained
from edgefr_export.lineage import Lineage
from edgefr_export.networks.embedders import Embedder
from edgefr_export.recipe import Recipe

_HELD_OUT_PHOTOS = 2000  # at most, and at most 10 for one identity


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
    lineage: Lineage,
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
        files = loop.fingerprint([(photo.path.name, photo.subject) for photo in crops.photos])
        identity = {
            "network": msgspec.to_builtins(config),
            "data": [files, samples],
            "loss": ["composites", *(manifest.sha256 for manifest in manifests)] if teachers else objective,
        }
        shared = (config.input, crops, labels, train, held_out, identity, samples or len(train), recipe.seed)
        task: loop.Task = DistillationTask(*shared, teachers) if teachers else MarginTask(*shared)
        trained_on = fingerprint_data([crops.photos[index] for index in train])
        lineage += Lineage.of(*manifests) + Lineage(trained_on=trained_on)
        state = loop.fit(WithHead(network, head), task, recipe, folder, device, lineage)
    return export_trained(network, state, folder) if loop.rank() == 0 else {}
