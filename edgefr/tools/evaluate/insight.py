"""What an LMFD model has learnt: its features on a list, and its filters."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from edgefr.core.errors import InputError, ModelError
from edgefr.core.files import PathLike
from edgefr.engine.pipeline import Pipeline
from edgefr.graph.prepare import read_constant
from edgefr.models.manifest import Insight, Model
from edgefr.models.pack import Pack
from edgefr.models.store import read_model
from edgefr.tools.evaluate import plots
from edgefr.tools.evaluate.pad import analyses
from edgefr.tools.evaluate.pad_lists import FRAMES_PER_VIDEO, Presentation, is_video

_MAX_POINTS = 3000


def _lmfd(pack: Pack) -> tuple[Model, Insight]:
    for model in pack.pad:
        if model.manifest.insight is not None:
            return model, model.manifest.insight
    raise ModelError(f"--tsne and --filters need an LMFD model, and the pack {pack.name} has none: try --pad lmfd-edge")


def draw_filters(pack: Pack, path: PathLike) -> None:
    model, insight = _lmfd(pack)
    if insight.filters is None:
        raise ModelError(f"{model.manifest.name} has no frequency stream, and so no filters")
    plots.plot_filters(read_constant(read_model(model), insight.filters), path)


def draw_features(pipeline: Pipeline, items: Sequence[Presentation], path: PathLike) -> None:
    model, insight = _lmfd(pipeline.pack)
    if find_spec("sklearn") is None:
        raise InputError("t-SNE needs scikit-learn: install edgefr's `train` extra")
    tapped, slot = model.with_output(insight.features, insight.feature_width), pipeline.pack.pad.index(model)
    frames = sum(FRAMES_PER_VIDEO if is_video(item.path) else 1 for item in items)
    order = np.random.default_rng(0).permutation(len(items))[: len(items) * _MAX_POINTS // frames]
    found = [
        (item, pipeline.run_crops(tapped, [frame.pad_crops[slot]])[0, 0])
        for item, frame in analyses(pipeline, [items[index] for index in order])
        if frame.face is not None
    ]
    if len(found) < 5:
        raise InputError(f"t-SNE needs at least 5 faces, and the list has {len(found)}")
    groupings = {"class": [item.species or "bona fide" for item, _ in found]}
    if any(item.subject for item in items):
        groupings["subject"] = [item.subject for item, _ in found]
    attack = np.array([item.attack for item, _ in found])
    plots.plot_tsne(np.array([features for _, features in found]), groupings, attack, path)
