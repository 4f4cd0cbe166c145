"""Error rates of a search, against the gallery's size."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgefr.core.errors import InputError
from edgefr.decide.rules import Standing
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.quality import reference_problems
from edgefr.gallery.thresholds import SearchThresholds, largest_gallery, search_thresholds
from edgefr.models.pack import Calibration, Pack
from edgefr.tools.evaluate.calibration import MAX_PHOTOS, fmr_bounds, score_histograms
from edgefr.tools.evaluate.embeddings import embedded_faces
from edgefr.tools.evaluate.pair_lists import Photo
from edgefr.tools.evaluate.rates import wilson

SIZES = (1, 3, 10, 30, 100, 300, 500, 1000, 3000, 10_000)
POLICIES = ("held_out", "pack", "one_to_one")  # where a threshold comes from
_MAX_DRAWS = 100  # of galleries of one size, from each half of the subjects
_COVERAGE = 20  # how often each subject is enrolled, on average, unless that takes more draws
_BLOCK = 1024  # searches whose scores are held at once


@dataclass
class _Tally:
    """The searches at one size, under one policy."""

    thresholds: list[float] = field(default_factory=list)
    supported: bool = True
    counts: Counter[str] = field(default_factory=Counter)

    def add(
        self, limits: SearchThresholds, margin: float, top: np.ndarray, mated: np.ndarray, right: np.ndarray
    ) -> None:
        """`top` holds each search's two best scores. `right` says whether the best is the searcher's own entry."""
        passes = top[:, 0] >= limits.match
        accepted = passes & ~Standing(*limits, runner_up=top[:, 1]).has_rival(top[:, 0], margin)
        self.thresholds.append(limits.match)
        self.supported &= limits.supported
        outcomes = {"strangers": ~mated, "enrolled": mated, "fpir": ~mated & passes}
        outcomes |= {"fnir": mated & ~(accepted & right), "misidentified": mated & accepted & ~right}
        self.counts.update({name: int(searches.sum()) for name, searches in outcomes.items()})

    def to_dict(self, people: dict[str, int]) -> dict[str, Any] | None:
        """Searches by one person are far from independent, so the intervals count `people` as trials."""
        if not self.supported:
            return None
        rates: dict[str, Any] = {"threshold": round(float(np.mean(self.thresholds)), 6), "intervals": {}}
        for name, kind in (("fpir", "strangers"), ("fnir", "enrolled"), ("misidentified", "enrolled")):
            rates[name] = self.counts[name] / self.counts[kind] if self.counts[kind] else None
            rates["intervals"][name] = None if rates[name] is None else wilson(rates[name], people[kind])
        return rates


def _two_best(probes: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each probe's best entry, and its two best scores."""
    best, top = np.empty(len(probes), np.intp), np.empty((len(probes), 2))
    for start in range(0, len(probes), _BLOCK):
        block = slice(start, start + _BLOCK)
        scores = probes[block] @ entries.T
        best[block], top[block, 0] = scores.argmax(axis=1), scores.max(axis=1)
        scores[np.arange(len(scores)), best[block]] = -1
        top[block, 1] = scores.max(axis=1)
    return best, top


def identification_rates(
    embeddings: np.ndarray, labels: np.ndarray, pack: Pack, fpir: float, sizes: Sequence[int] | None, seed: int = 0
) -> list[dict[str, Any]]:
    """Returns a row for each size. Each half of the subjects is measured at thresholds from the other half.

    A subject's first photo is the one enrolled. Every other photo of that half is a search.
    """
    random, embedder = np.random.default_rng(seed), pack.embedder.manifest.sha256
    subjects, firsts = np.unique(labels, return_index=True)
    if (largest := len(subjects) // 4) < 1 or len(subjects) == len(labels):
        raise InputError(
            f"expected faces of 4 subjects or more, some with two photos, and got {len(subjects)} subjects"
        )
    sizes = sorted(set(sizes or (size for size in SIZES if size <= largest)))
    if not 1 <= sizes[0] <= sizes[-1] <= largest:
        raise InputError(f"expected sizes from 1 to {largest}, a quarter of the subjects, got {sizes}")
    if pack.match is None:
        raise InputError(f"the embedder of the pack {pack.name} has no calibrated threshold: use `edgefr calibrate`")
    halves, one_to_one = np.array_split(random.permutation(firsts), 2), pack.match.threshold
    members = [np.flatnonzero(np.isin(labels, labels[half])) for half in halves]
    calibrations = []
    for half, photos in zip(halves[::-1], members[::-1], strict=True):
        _, impostor = score_histograms(embeddings[photos], labels[photos])
        calibrations.append(Calibration(one_to_one, (), bounds=fmr_bounds(impostor, len(half))))
    rows = []
    for size in sizes:
        tallies = {policy: _Tally() for policy in POLICIES}
        people: dict[str, set[int]] = {"strangers": set(), "enrolled": set()}
        for half, photos, others in zip(halves, members, calibrations, strict=True):
            limits = {
                "held_out": search_thresholds("", others, size, fpir),
                "pack": search_thresholds(embedder, pack.match, size, fpir),
                "one_to_one": SearchThresholds(one_to_one, math.inf, True),
            }
            for _ in range(min(_MAX_DRAWS, math.ceil(_COVERAGE * len(half) / size))):
                enrolled = random.choice(half, size, replace=False)
                probes = np.setdiff1d(photos, enrolled)
                best, top = _two_best(embeddings[probes], embeddings[enrolled])
                mated, right = np.isin(labels[probes], labels[enrolled]), labels[enrolled][best] == labels[probes]
                people["strangers"].update(labels[probes][~mated].tolist())
                people["enrolled"].update(labels[probes][mated].tolist())
                for policy, tally in tallies.items():
                    tally.add(limits[policy], 0 if policy == "one_to_one" else pack.refer_margin, top, mated, right)
        trials = {kind: len(found) for kind, found in people.items()}
        rows.append({"size": size, "people": trials, **{name: item.to_dict(trials) for name, item in tallies.items()}})
    return rows


def evaluate_identification(
    pipeline: Pipeline, photos: Sequence[Photo], sizes: Sequence[int] | None, seed: int = 0
) -> dict[str, Any]:
    """Photos with no face, and those that a gallery would refuse, are counted and left out."""
    if len(photos) > MAX_PHOTOS:
        raise InputError(f"expected at most {MAX_PHOTOS:,} photos, got {len(photos):,}")
    pack, settings, subjects = pipeline.pack, pipeline.settings, {photo.path: photo.subject for photo in photos}
    kept, refused = {}, 0
    for path, face, crop, embedding in embedded_faces(pipeline, subjects):
        if reference_problems(crop, embedding, pack, face.box[2], settings.quality):
            refused += 1
        else:
            kept[path] = embedding
    names, labels = np.unique([subjects[path] for path in kept], return_inverse=True)
    fpir = settings.gallery.max_fpir
    return {
        "photos": len(kept),
        "subjects": len(names),
        "no_face": len(subjects) - len(kept) - refused,
        "refused": refused,
        "max_fpir": fpir,
        "largest_gallery": largest_gallery(pack.embedder.manifest.sha256, pack.match, fpir),
        "sizes": identification_rates(np.array(list(kept.values())), labels, pack, fpir, sizes, seed),
    }
