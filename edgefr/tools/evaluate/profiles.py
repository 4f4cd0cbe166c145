"""Mean heat plots over groups of pairs: at low resolution, and for morphs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np

from edgefr.core.bands import Bands
from edgefr.core.reference import Reference
from edgefr.engine.pipeline import Pipeline
from edgefr.explain.influence import Explanation
from edgefr.explain.masking import Subject, explain_match
from edgefr.models.manifest import Typical
from edgefr.tools.evaluate.embeddings import AlignedPairs
from edgefr.tools.evaluate.pair_lists import Pair

LOW_RESOLUTION = 0.25
Grouped = Iterable[tuple[str, Subject, Subject]]


def low_resolution(crop: np.ndarray) -> np.ndarray:
    return cv2.resize(cv2.resize(crop, None, fx=LOW_RESOLUTION, fy=LOW_RESOLUTION), (len(crop), len(crop)))


def resolution_groups(pipeline: Pipeline, pairs: Sequence[Pair]) -> Iterator[tuple[str, Subject, Subject]]:
    for _, first, second in AlignedPairs(pipeline, pairs, "resolutions"):
        # As references, which keep their masked embeddings: two of the four crops are used twice.
        sharp, soft = (Reference("", len(crop), np.empty(0), crop) for crop in (first, low_resolution(second)))
        yield "unaltered", sharp, second
        yield "cross resolution", sharp, soft
        yield "low resolution", low_resolution(first), soft


def mean_profiles(pipeline: Pipeline, pairs: Grouped, bands: Bands) -> dict[str, Any]:
    groups: dict[str, list[np.ndarray]] = defaultdict(list)
    explanation: Explanation | None = None
    for name, first, second in pairs:
        explanation = explain_match(pipeline, first, second, bands)
        groups[name].append(np.array([explanation.score, *(band.directed for band in explanation.bands)]))
    edges = [(band.low, band.high) for band in explanation.bands] if explanation else []
    summaries = {name: _summary(np.array(rows), np.mean(edges, axis=1)) for name, rows in groups.items()}
    return {"width": bands.width, "norm": bands.norm, "bands": edges, "groups": summaries}


def _summary(rows: np.ndarray, middles: np.ndarray) -> dict[str, Any]:
    directed = rows[:, 1:]
    absolute = np.abs(directed)
    return {
        "pairs": len(rows),
        "score": float(rows[:, 0].mean()),
        "centre": float((absolute @ middles).mean()),  # of the influence, in cycles
        **{name: values.mean(axis=0).tolist() for name, values in (("absolute", absolute), ("directed", directed))},
        "absolute_deviation": absolute.std(axis=0).tolist(),
        "directed_deviation": directed.std(axis=0).tolist(),
        "typical": np.percentile(absolute, [5, 95], axis=0).T.round(4).tolist(),
    }


def typical_range(pipeline: Pipeline, genuine: Sequence[Pair], bands: Bands) -> Typical:
    pairs = (("", first, second) for _, first, second in AlignedPairs(pipeline, genuine, "heat plots"))
    ranges = mean_profiles(pipeline, pairs, bands)["groups"][""]["typical"]
    return Typical(bands.width, bands.norm, tuple(map(tuple, ranges)))
