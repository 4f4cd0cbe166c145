"""`train-pad`: from lists to an exported, calibrated model."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

import msgspec
import torch

from edgefr.core.errors import InputError
from edgefr.engine.pipeline import Pipeline
from edgefr.models.manifest import Model
from edgefr.tools.evaluate.training_data import fingerprint_data
from edgefr_export import loop
from edgefr_export.exporting import export_trained
from edgefr_export.lineage import Lineage
from edgefr_export.networks.lmfd import Lmfd
from edgefr_export.pad.faces import PadData, find_faces, read_faces, split
from edgefr_export.pad.reuse import MOST_BY_DEFAULT, ReusingTask
from edgefr_export.pad.task import PadTask, Pool
from edgefr_export.recipe import Recipe

_SIMULATED_SAMPLES = 4096  # in an epoch, by default, where there is no list


def train_pad(
    network: Lmfd,
    data: PadData,
    recipe: Recipe,
    lineage: Lineage,
    folder: Path,
    pipeline: Pipeline,
    device: torch.device,
    loss: str = "focal",
    parent: Model | None = None,
) -> dict[str, Any]:
    """`pipeline` finds the faces, and its PAD is the teacher. `parent` is the model that `network` was loaded from."""
    faces = split(read_faces(data.faces), 0.04 if data.held_out else 0.1, recipe.seed) if data.faces else ([], [])
    with tempfile.TemporaryDirectory(prefix="edgefr-frames-") as scratch:
        pools = []
        for name, items, others in (("training", data.train, faces[0]), ("held-out", data.held_out, faces[1])):
            listed, missed = find_faces(pipeline, items, Path(scratch))
            pools.append(pool := Pool(listed, find_faces(pipeline, others, Path(scratch))[0], data.panoramas))
            bona_fide, attacks = map(len, pool.by_class)
            counts = (
                f"{bona_fide} bona fide frames, {attacks} attacks, {missed} with no face, {len(pool.faces)} other faces"
            )
            if not (bona_fide and attacks if items else pool.faces):
                raise InputError(f"the {name} data needs faces of both classes, and has {counts}")
            if loop.rank() == 0:
                print(f"{name}: {counts}", file=sys.stderr)
        reuse = data.reuse or network.has_fixed_tokens
        usual = 2 * max(map(len, pools[0].by_class)) or _SIMULATED_SAMPLES
        samples = data.samples or (min(usual, MOST_BY_DEFAULT) if reuse else usual)
        files = [(item.path.name, item.attack) for item in (*data.train, *data.held_out, *faces[0])]
        identity: dict[str, Any] = {
            "network": msgspec.to_builtins(network.config),
            "data": [loop.fingerprint(files), samples, data.simulate, data.teacher],
            "loss": loss,
        }
        # Only where they are used, so that checkpoints from before these options still resume.
        if network.frozen and not network.frozen.adapted_blocks:
            del identity["network"]["adapted_blocks"], identity["network"]["rank"]
        if data.reuse or data.panoramas:
            identity["data"] += [data.reuse, loop.fingerprint([path.name for path in data.panoramas])]
        if data.bona_fide_weight != 1:
            identity["loss"] = [loss, data.bona_fide_weight]
        teacher = pipeline if data.teacher else None
        spec, (train, held_out) = network.config.input, pools
        options = (loss, data.simulate, teacher, data.listed_share, data.bona_fide_weight)
        task = (ReusingTask if reuse else PadTask)(spec, train, held_out, identity, samples, recipe.seed, *options)
        if isinstance(task, ReusingTask):
            task.prepare(network.to(device).eval(), recipe.workers)
        if data.teacher:
            lineage += Lineage.of(*(model.manifest for model in pipeline.pack.pad))
        lineage += Lineage(trained_on=fingerprint_data(data.train, (item.path for item in faces[0])))
        state = loop.fit(network, task, recipe, folder, device, lineage)
    return export_trained(network, state, folder, parent=parent) if loop.rank() == 0 else {}
