"""The whole attack check. It costs more than the PAD that every frame gets, so only the frames that decide get it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgefr.core.results import Analysis
from edgefr.engine.pipeline import Picture, Pipeline
from edgefr.engine.scores import attack_scores
from edgefr.models.pack import Pack

_BATCH = 3  # as many frames as a verdict usually rests on


def has_more_to_check(pack: Pack) -> bool:
    """Whether the whole check can give another score than `Pipeline.analyze`."""
    return bool(pack.slow_pad) or any(model.manifest.input.either_order for model in pack.pad)


def check_attack(pipeline: Pipeline, frames: Sequence[Analysis]) -> list[Analysis]:
    """The same frames, each with its whole attack score and with the crops that gave it. No frame shares a score."""
    pack, checked = pipeline.pack, []
    for frame in _in_the_more_suspect_order(pipeline, frames):
        scores = list(frame.pad_scores)
        for model, crop in zip(pack.slow_pad, frame.pad_crops[len(pack.quick_pad) :], strict=True):
            scores.append(float(attack_scores(model, pipeline.run_crops(model, [crop], quick=True)[0, 0])))
        checked.append(replace(frame, attack_score=pack.fused(scores), pad_scores=tuple(scores)))
    return checked


def _in_the_more_suspect_order(pipeline: Pipeline, frames: Sequence[Analysis]) -> list[Analysis]:
    """A model that leans on colour misses prints if a camera's RGB is taken for BGR, while live faces still pass.

    So it sees each crop with red and blue swapped too, and the order with the higher score counts.
    """
    scores, crops = np.array([frame.pad_scores for frame in frames]), [list(frame.pad_crops) for frame in frames]
    for index, model in enumerate(pipeline.pack.quick_pad):
        if model.manifest.input.either_order:
            for own in crops:
                own[index] = own[index][..., ::-1]
            logits = pipeline.run_in_batches_of(_BATCH, model, [own[index] for own in crops], quick=True)
            scores[:, index] = attack_scores(model, logits)
    swapped = (
        replace(frame, pad_scores=tuple(row.tolist()), pad_crops=tuple(own))
        for frame, row, own in zip(frames, scores, crops, strict=True)
    )
    return [max(pair, key=lambda frame: sum(frame.pad_scores)) for pair in zip(frames, swapped, strict=True)]


def load_slow_pad(pipeline: Pipeline) -> None:
    """So that a missing model fails before a transaction begins, and no traveller waits for it to load."""
    for model in pipeline.pack.slow_pad:
        pipeline.run_crops(model, [np.zeros((model.crop.size, model.crop.size, 3), np.uint8)], quick=True)


def analyze_for_attack(pipeline: Pipeline, picture: Picture, search: bool) -> Analysis:
    """One picture through the whole attack check, with no embedding."""
    analysis = pipeline.analyze(picture, search=search, embed=False)
    return check_attack(pipeline, [analysis])[0] if analysis.face else analysis
