"""The whole attack check. It costs more than the PAD that every frame gets, so only the frames that decide get it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgefr.core.results import Analysis
from edgefr.engine.pipeline import Picture, Pipeline
from edgefr.engine.scores import attack_scores
from edgefr.models.pack import Pack

_BATCH = 6


def has_more_to_check(pack: Pack) -> bool:
    """Whether the whole check can give another score than `Pipeline.analyze`."""
    return any(model.manifest.input.either_order for model in pack.pad)


def check_attack(pipeline: Pipeline, frames: Sequence[Analysis]) -> list[Analysis]:
    """The same frames, each with its final attack score and with the crops that gave it.

    A model that leans on colour misses prints if a camera's RGB is taken for BGR, while live faces still pass. So it
    sees each crop with red and blue swapped too, and the order that is more suspect counts.
    """
    scores, crops = np.array([frame.pad_scores for frame in frames]), [list(frame.pad_crops) for frame in frames]
    for index, model in enumerate(pipeline.pack.pad):
        if model.manifest.input.either_order:
            for own in crops:
                own[index] = own[index][..., ::-1]
            logits = pipeline.run_in_batches_of(_BATCH, model, [own[index] for own in crops])
            scores[:, index] = attack_scores(model, logits)
    swapped = (
        replace(frame, attack_score=float(row.mean()), pad_scores=tuple(row.tolist()), pad_crops=tuple(own))
        for frame, row, own in zip(frames, scores, crops, strict=True)
    )
    return [max(pair, key=lambda frame: frame.attack_score or 0) for pair in zip(frames, swapped, strict=True)]


def analyze_for_attack(pipeline: Pipeline, picture: Picture, search: bool) -> Analysis:
    """One picture through the whole attack check, with no embedding."""
    analysis = pipeline.analyze(picture, search=search, embed=False)
    return check_attack(pipeline, [analysis])[0] if analysis.face else analysis
