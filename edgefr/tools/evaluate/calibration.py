"""Thresholds from a site's own data. Each meets its target at the top of the 95% interval."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from edgefr.core.bands import Bands
from edgefr.core.errors import InputError
from edgefr.engine.pipeline import Pipeline
from edgefr.models.pack import Bounds, Calibration
from edgefr.tools.evaluate.embeddings import embed_photos
from edgefr.tools.evaluate.pad import error_rates, score_presentations
from edgefr.tools.evaluate.pad_lists import Presentation
from edgefr.tools.evaluate.pair_lists import Pair, Photo, by_subject
from edgefr.tools.evaluate.profiles import typical_range
from edgefr.tools.evaluate.rates import allowed_rate, trials_needed, wilson
from edgefr.tools.evaluate.training_data import check_not_trained_on

MAX_PHOTOS = 50_000
PHOTOS_PER_SUBJECT = 10  # more would let a few people set the threshold
_BINS = 20_000  # of scores from −1 to 1: all pairs are counted, and none is kept
_TYPICAL_PAIRS = (20, 100)


def _check_target(name: str, target: float) -> None:
    if not 1e-9 <= target <= 0.5:
        raise InputError(
            f"expected the {name} as a fraction over 0 and up to 0.5, such as 0.001 for 0.1%, got {target:g}"
        )


def _check_subjects(subjects: int, fmr: float) -> None:
    """Photos of the same two people are far from independent, so each two subjects are one trial."""
    needed = math.ceil((1 + math.sqrt(1 + 8 * trials_needed(fmr))) / 2)
    if subjects < needed:
        best = f": these support {wilson(0, math.comb(subjects, 2))[1]:.2g} at best" if subjects > 1 else ""
        raise InputError(
            f"an FMR of {fmr:g} needs faces of {needed} subjects, "
            f"{needed - subjects} more than the {subjects} given{best}"
        )


def score_histograms(embeddings: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the genuine and of the impostor scores, over all pairs."""
    counts = np.zeros(2 * _BINS, np.int64)
    for first in range(0, len(labels), 128):
        block = slice(first, first + 128)
        bins = ((embeddings[block] @ embeddings[first:].T + 1) * (_BINS / 2)).astype(np.int32).clip(0, _BINS - 1)
        bins += _BINS * (labels[block, None] != labels[first:])
        counts += np.bincount(bins[np.triu(np.ones(bins.shape, bool), 1)], minlength=2 * _BINS)
    return counts[:_BINS], counts[_BINS:]


def _rates_at_edges(impostor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the edges of a histogram of impostor scores, and the FMR at each."""
    return np.linspace(-1, 1, _BINS + 1), np.append(impostor[::-1].cumsum()[::-1], 0) / impostor.sum()


def fmr_bounds(impostor: np.ndarray, subjects: int) -> Bounds:
    """Returns the thresholds for six FMRs in each decade, down to the least that this many subjects can support."""
    (edges, fmrs), trials = _rates_at_edges(impostor), math.comb(subjects, 2)
    least = float(f"{wilson(0, trials)[1] * 1.01:.3g}")
    targets = [target for step in range(6, 73) if (target := float(f"{10 ** (-step / 6):.3g}")) > least] + [least]
    return tuple(
        (target, round(float(edges[np.argmax(fmrs <= allowed_rate(target, trials))]), 4)) for target in targets
    )


def calibrate_match(pipeline: Pipeline, photos: Sequence[Photo], fmr: float) -> Calibration:
    _check_target("FMR", fmr)
    check_not_trained_on([pipeline.pack.embedder], photos)
    used = [paths[:PHOTOS_PER_SUBJECT] for paths in by_subject(photos)]
    _check_subjects(len(used), fmr)
    if sum(map(len, used)) > MAX_PHOTOS:
        raise InputError(f"expected at most {MAX_PHOTOS:,} photos, got {sum(map(len, used)):,}")
    found = embed_photos(pipeline, (path for paths in used for path in paths))
    groups = [kept for paths in used if (kept := [path for path in paths if path in found])]
    _check_subjects(len(groups), fmr)
    repeated = [Pair(paths[0], paths[1], True, "") for paths in groups if len(paths) > 1]
    if not repeated:
        raise InputError("no subject has two photos with a face, so the FNMR cannot be measured: add second photos")
    labels = np.repeat(np.arange(len(groups)), [len(paths) for paths in groups])
    genuine, impostor = score_histograms(np.array([found[path] for paths in groups for path in paths]), labels)

    (edges, fmrs), trials = _rates_at_edges(impostor), math.comb(len(groups), 2)
    index = max(int(np.argmax(fmrs <= allowed_rate(fmr, trials))), _BINS // 2 + 1)
    if index == _BINS:
        raise InputError("different subjects have the same photo, so no threshold meets the target: check the labels")
    fnmr = float(genuine[:index].sum() / genuine.sum())
    levels = np.geomspace(1, 1 / impostor.sum(), 64)
    knots = np.unique([np.flatnonzero(fmrs >= level * (1 - 1e-9))[-1] for level in levels])
    typical = (
        (typical_range(pipeline, repeated[: _TYPICAL_PAIRS[1]], Bands()),) if len(repeated) >= _TYPICAL_PAIRS[0] else ()
    )
    return Calibration(
        round(float(edges[index]), 4),
        (pipeline.pack.embedder.manifest.sha256,),
        {
            "fmr": (float(fmrs[index]), *wilson(float(fmrs[index]), trials)),
            "fnmr": (fnmr, *wilson(fnmr, len(repeated))),
        },
        f"{len(labels)} photos of {len(groups)} subjects; {sum(map(len, used)) - len(labels)} more had no face",
        tuple((round(float(edges[knot]), 4), float(f"{fmrs[knot]:.4g}")) for knot in knots),
        typical,
        fmr_bounds(impostor, len(groups)),
    )


def calibrate_attack(pipeline: Pipeline, items: Sequence[Presentation], name: str, target: float) -> Calibration:
    """For a target `bpcer`, or `apcer` of the worst species, by video: a transaction decides on a mean of frames."""
    _check_target(name.upper(), target)
    check_not_trained_on(pipeline.pack.pad, items)
    kinds = sorted({item.species for item in items if item.attack == (name == "apcer")})

    def check_videos(kind: str, count: int) -> None:
        if count < (needed := trials_needed(target)):
            best = f": these support {wilson(0, count)[1]:.2g} at best" if count else ""
            raise InputError(
                f"a target {name.upper()} of {target:g} needs {needed} {kind or 'bona fide'} videos with a face, "
                f"{needed - count} more than the {count} given{best}"
            )

    for kind in kinds:
        check_videos(kind, len({(item.video, item.subject) for item in items if item.species == kind}))
    videos, candidates = score_presentations(pipeline, items).by_video(), []
    for kind in kinds:
        scores = np.sort(videos.values[(videos.species == kind) & np.isfinite(videos.values)])
        check_videos(kind, len(scores))
        errors = int(allowed_rate(target, len(scores)) * len(scores))
        candidates.append(scores[errors] if name == "apcer" else scores[-1 - errors] + 1e-6)
    threshold = float(min(candidates))
    # Where the classes are well apart, the bare target would put the threshold right against one of them.
    others = videos.values[(videos.attack != (name == "apcer")) & np.isfinite(videos.values)]
    if not len(others):
        raise InputError("no face was found in one of the two classes")
    if others.max() < threshold if name == "apcer" else others.min() > threshold:
        threshold = float(threshold + (others.max() if name == "apcer" else others.min())) / 2
    if not 0 < threshold < 1:
        raise InputError(
            f"no threshold meets the target {name.upper()}: this PAD model is sure and wrong on these videos"
        )
    rates = error_rates(videos, threshold)
    return Calibration(
        threshold,
        tuple(model.manifest.sha256 for model in pipeline.pack.pad),
        {key: (rates[key], *rates["intervals"][key]) for key in ("apcer", "bpcer")},
        f"{rates['bonafide']} bona fide and {rates['attacks']} attack videos",
    )
