"""Whether explanations are true to the model: deletion and insertion by influence, against a random order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from edgefr.core.bands import Bands
from edgefr.engine.pipeline import Pipeline
from edgefr.explain.masking import explain_match
from edgefr.explain.regions import band_number, find_regions
from edgefr.explain.windows import GRID, windows
from edgefr.tools.evaluate.embeddings import AlignedPairs
from edgefr.tools.evaluate.pair_lists import Pair
from edgefr.tools.evaluate.rates import Curve

FIXED_FMR = 0.1  # the paper's
REGION_BANDS = 3
REGION_SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)


def _curves(ranked: np.ndarray, shuffled: np.ndarray, same: np.ndarray, whole: np.ndarray) -> dict[str, list[float]]:
    """From scores (pairs, steps). The FNMR is at the threshold where the unaltered pairs have the fixed FMR."""
    threshold, curves = Curve.of(whole[same], whole[~same]).lowest_threshold(FIXED_FMR), {}
    for prefix, scores in (("", ranked), ("random_", shuffled)):
        curves[f"{prefix}eer"] = [Curve.of(step[same], step[~same]).eer for step in scores.T]
        curves[f"{prefix}fnmr"] = (scores[same] < threshold).mean(axis=0).tolist()
        curves[f"{prefix}genuine_score"] = scores[same].mean(axis=0).tolist()
    return curves


def _band_scores(pipeline: Pipeline, pair: list[np.ndarray], bands: Bands, random: np.random.Generator) -> np.ndarray:
    """(3, 1 + bands): the score as bands are deleted strongest first, weakest first and in a random order.

    Inserting bands in one order passes through the same images as deleting them in the reverse order.
    """
    explanation = explain_match(pipeline, pair[0], pair[1], bands)
    ranked = np.argsort([-band.absolute for band in explanation.bands], kind="stable").tolist()
    orders = [ranked, ranked[::-1], random.permutation(ranked).tolist()]

    def variants(xp: Any, whole: Any, parts: Any) -> Iterator[Any]:
        for order in orders:
            left = whole.copy()
            for index in order[:-1]:
                left -= parts[index]
                yield left
        yield whole - parts.sum(axis=0)  # DC alone, where every order ends

    scores = pipeline.score_variants(pair, bands, variants)
    return np.pad(
        scores[:-1].reshape(3, len(ranked) - 1), ((0, 0), (1, 1)), constant_values=(explanation.score, scores[-1])
    )


def _over_pairs(
    score: Callable[..., np.ndarray], pipeline: Pipeline, pairs: Sequence[Pair], bands: Bands, seed: int
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """What was run, which pairs are genuine, and the scores as (orders, pairs, steps)."""
    random, aligned = np.random.default_rng(seed), AlignedPairs(pipeline, pairs, f"{bands.norm}, width {bands.width}")
    same, scores = zip(*((same, score(pipeline, crops, bands, random)) for same, *crops in aligned), strict=True)
    setting = {"width": bands.width, "norm": bands.norm, "pairs": len(same), "skipped": aligned.skipped}
    return setting, np.array(same), np.stack(scores, axis=1)


def band_faithfulness(pipeline: Pipeline, pairs: Sequence[Pair], bands: Bands, seed: int) -> dict[str, Any]:
    setting, same, (strongest, weakest, shuffled) = _over_pairs(_band_scores, pipeline, pairs, bands, seed)
    return setting | {
        "deletion": _curves(strongest, shuffled, same, strongest[:, 0]),
        "insertion": _curves(weakest[:, ::-1], shuffled[:, ::-1], same, strongest[:, 0]),
    }


def _region_scores(pipeline: Pipeline, pair: list[np.ndarray], bands: Bands, random: np.random.Generator) -> np.ndarray:
    """(2, shares): the score as windows of the top bands are deleted, by influence and in a random order."""
    explanation = explain_match(pipeline, pair[0], pair[1], bands)
    regions = find_regions(pipeline, explanation, REGION_BANDS)
    numbers = [band_number(explanation, region) for region in regions]
    ranked = np.argsort(-np.abs([region.deltas for region in regions]).ravel(), kind="stable")
    shapes = windows(len(pair[0]))

    def variants(xp: Any, whole: Any, parts: Any) -> Iterator[Any]:
        for order in (ranked, random.permutation(ranked)):
            for share in REGION_SHARES:
                deleted = np.isin(np.arange(len(order)), order[: round(share * len(order))]).reshape(-1, GRID**2)
                yield whole - sum(
                    xp.asarray(shapes[cells].sum(axis=0)) * parts[n] for n, cells in zip(numbers, deleted, strict=True)
                )

    return pipeline.score_variants(pair, bands, variants).reshape(2, -1)


def region_faithfulness(pipeline: Pipeline, pairs: Sequence[Pair], bands: Bands, seed: int) -> dict[str, Any]:
    setting, same, (ranked, shuffled) = _over_pairs(_region_scores, pipeline, pairs, bands, seed)
    return setting | {
        "shares": REGION_SHARES,
        "deletion": _curves(ranked, shuffled, same, ranked[:, 0]),
        # Of the genuine pairs, those whose score falls further by influence than at random, over the whole curve.
        "wins": float((ranked[same].mean(axis=1) < shuffled[same].mean(axis=1)).mean()),
    }
