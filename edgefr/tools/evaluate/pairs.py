"""Verification accuracy on a list of pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgefr.core.errors import InputError
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.quality import reference_problems
from edgefr.engine.scores import similarity
from edgefr.tools.evaluate.embeddings import embedded_faces
from edgefr.tools.evaluate.pair_lists import Pair
from edgefr.tools.evaluate.rates import Curve, rates_by_group, wilson

_NO_FACE = -2.0  # under every cosine: such a pair matches at no threshold


def fold_accuracies(scores: np.ndarray, same: np.ndarray, folds: np.ndarray) -> list[float]:
    """Each fold is judged at the threshold that is best on the others. A NaN is an error, whatever the pair."""
    found, accuracies = np.isfinite(scores), []
    for fold in np.unique(folds):
        others, inside = found & (folds != fold), folds == fold
        genuine, impostor = scores[others & same], scores[others & ~same]
        if not (len(genuine) and len(impostor)):
            continue
        curve = Curve.of(genuine, impostor)
        best = int(np.argmin(curve.misses * len(genuine) + curve.alarms * len(impostor)))
        threshold = curve.thresholds[max(best - 1, 0) : best + 1].mean()
        accuracies.append(float((found & ((scores >= threshold) == same))[inside].mean()))
    return accuracies


def evaluate_pairs(pipeline: Pipeline, pairs: Sequence[Pair], fmrs: Sequence[float]) -> tuple[dict[str, Any], Curve]:
    if not all(0 <= rate <= 1 for rate in fmrs):
        raise InputError(f"expected each FMR as a fraction from 0 to 1, got {list(fmrs)}")
    paths = {path: None for pair in pairs for path in (pair.first, pair.second)}
    found, refused = {}, {}  # a poor photo is scored like any other, and listed if a gate would refuse it
    for path, face, crop, embedding in embedded_faces(pipeline, paths):
        found[path] = embedding
        if problems := reference_problems(crop, embedding, pipeline.pack, face.box[2], pipeline.settings.quality):
            refused[path] = problems
    scores = np.array(
        [
            similarity(found[p.first], found[p.second]) if p.first in found and p.second in found else np.nan
            for p in pairs
        ]
    )
    same, counted = np.array([pair.same for pair in pairs]), np.nan_to_num(scores, nan=_NO_FACE)
    genuine, impostor, threshold = counted[same], counted[~same], pipeline.pack.match_threshold
    curve, accuracies = (
        Curve.of(genuine, impostor),
        fold_accuracies(scores, same, np.array([pair.fold for pair in pairs])),
    )
    rates = {} if threshold is None else {"fmr": impostor >= threshold, "fnmr": genuine < threshold}
    groups = {}
    if threshold is not None:
        groups = rates_by_group(
            [pair.group for pair in pairs], (counted >= threshold) != same, {"fmr": ~same, "fnmr": same}
        )
    floor = float((genuine == _NO_FACE).mean())
    return {
        "accuracy": float(np.mean(accuracies)) if accuracies else None,
        "accuracy_deviation": float(np.std(accuracies)) if accuracies else None,
        "folds": len(accuracies),
        "eer": curve.eer,
        "threshold": threshold,
        **{name: float(rates[name].mean()) if rates else None for name in ("fmr", "fnmr")},
        "intervals": {name: wilson(float(wrong.mean()), len(wrong)) for name, wrong in rates.items()},
        "fnmr_at_fmr": {f"{rate:g}": max(floor, curve.at_alarms(rate)[1]) for rate in fmrs},
        "groups": groups,
        "genuine": len(genuine),
        "impostor": len(impostor),
        "no_face": {"images": [str(path) for path in paths if path not in found], "pairs": int(np.isnan(scores).sum())},
        "refused": {
            "images": {str(path): list(problems) for path, problems in refused.items()},
            "pairs": sum(pair.first in refused or pair.second in refused for pair in pairs),
        },
    }, curve
