"""Scores with each band removed in turn, for a pair of faces and for a suspected attack."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from edgefr.core.bands import Bands
from edgefr.core.errors import InputError
from edgefr.core.reference import Reference
from edgefr.core.results import Analysis, Origin
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scores import attack_scores, similarity
from edgefr.explain.influence import Explanation, Kind, influences
from edgefr.explain.words import notes, summarise
from edgefr.models.manifest import MAP_SIDE, Typical

Subject = Reference | np.ndarray  # an enrolled face, or an aligned crop


def crop_of(subject: Subject) -> np.ndarray | None:
    return subject.crop if isinstance(subject, Reference) else subject


def check_explainable(subject: Subject, bands: Bands) -> None:
    if isinstance(subject, Reference) and subject.crop is None and bands not in subject.masked:
        kept = ", ".join(f"band {key.width} with {key.norm}" for key in subject.masked) or "no bands"
        raise InputError(f"this reference was enrolled without its image, so it explains only {kept}")


def masked_embeddings(pipeline: Pipeline, subjects: list[Subject], bands: Bands) -> list[np.ndarray]:
    """(1 + bands, dimensions) for each subject. Those that no reference holds are made in one batch."""
    held = [subject.masked.get(bands) if isinstance(subject, Reference) else None for subject in subjects]
    crops: list[Any] = []
    for subject, embeddings in zip(subjects, held, strict=True):
        check_explainable(subject, bands)
        if embeddings is None:
            crops.append(crop_of(subject))
    made = iter(pipeline.embed(crops, bands) if crops else ())
    return [next(made) if embeddings is None else embeddings for embeddings in held]


def explain_match(pipeline: Pipeline, reference: Subject, probe: Subject, bands: Bands) -> Explanation:
    scores = similarity(*masked_embeddings(pipeline, [reference, probe], bands))
    return _explanation(pipeline, "match", scores, bands, reference=crop_of(reference), probe=crop_of(probe))


def explain_attack(pipeline: Pipeline, reference: Reference | None, frame: Analysis, bands: Bands) -> Explanation:
    """Each PAD model's own crop is masked. A band past the corner of a smaller crop leaves that model's score alone."""
    each = [
        attack_scores(model, pipeline.run_crops(model, [crop], bands)[0])
        for model, crop in zip(pipeline.pack.pad, frame.pad_crops, strict=True)
    ]
    slots = max(map(len, each))
    scores = pipeline.pack.fused([np.pad(item, (0, slots - len(item)), constant_values=item[0]) for item in each])
    shown = reference.crop if reference else None
    _, widest = max(zip(pipeline.pack.pad, frame.pad_crops, strict=True), key=lambda pair: pair[0].crop.scale)
    pictures = {"reference": shown, "probe": frame.crop, "scene": widest}
    return _explanation(pipeline, "attack", scores, bands, **pictures, **_insight(pipeline, frame))


def _insight(pipeline: Pipeline, frame: Analysis) -> dict[str, Any]:
    for model, crop in zip(pipeline.pack.pad, frame.pad_crops, strict=True):
        if not (views := model.views()):
            continue
        bona_fide = pipeline.run_crops(views["pixel_map"], [crop]).reshape(MAP_SIDE, -1)
        found = {"pixel_map": tuple(map(tuple, (1 - bona_fide).tolist())), "pad_crop": crop}
        if "components" in views:
            planes = pipeline.run_crops(views["components"], [crop])
            components = planes.reshape(4, 3, *crop.shape[:2]).transpose(0, 2, 3, 1)
            found["components"] = components[..., ::-1] if model.manifest.input.colour == "rgb" else components
        return found
    return {}


def _explanation(pipeline: Pipeline, kind: Kind, scores: np.ndarray, bands: Bands, **more: Any) -> Explanation:
    pack = pipeline.pack
    if kind == "attack":
        return assemble(kind, scores, bands, pack.attack_threshold, None, pipeline.crop_origin(*pack.pad), **more)
    typical, score = pack.typical(bands.width, bands.norm), float(scores[0])
    more |= {"fmr": pack.fmr(score), "fmr_is_bound": pack.fmr_is_bound(score)}
    return assemble(kind, scores, bands, pack.match_threshold, typical, pipeline.crop_origin(pack.embedder), **more)


def assemble(
    kind: Kind,
    scores: np.ndarray,
    bands: Bands,
    threshold: float | None,
    typical: Typical | None,
    origin: Origin,
    **more: Any,
) -> Explanation:
    score, (rows, total) = float(scores[0]), influences(scores, bands, typical)
    if kind == "match":
        more["notes"] = notes(rows, more["reference"], more["probe"])
    found = Explanation(kind, score, threshold, "", bands.width, bands.norm, total, rows, **origin, **more)
    return replace(found, summary=summarise(found))
