"""PAD error rates, as ISO/IEC 30107-3 names them, by frame and by video."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from edgefr.core.errors import InputError, ModelError
from edgefr.core.results import Analysis
from edgefr.engine.attack_check import analyze_for_attack
from edgefr.engine.pipeline import Pipeline
from edgefr.tools.evaluate.pad_lists import Presentation, check_apart
from edgefr.tools.evaluate.rates import Curve, rates_by_group, wilson

FIXED_APCERS = (0.01, 0.05, 0.1)
_RESAMPLES = 200


@dataclass(frozen=True)
class Scores:
    """One entry for each frame, or for each video."""

    values: np.ndarray  # NaN where no face was found
    species: np.ndarray  # empty for bona fide
    videos: np.ndarray  # numbered from 0
    groups: Sequence[str] = ()  # of people, if the list names any

    @property
    def attack(self) -> np.ndarray:
        return self.species != ""

    @property
    def counted(self) -> np.ndarray:
        """No face counts as an alarm, because a gate would not open: an error if bona fide, and right if an attack."""
        return np.nan_to_num(self.values, nan=1.0)

    def curve(self, chosen: np.ndarray | slice = slice(None)) -> Curve:
        values, attack = self.counted[chosen], self.attack[chosen]
        return Curve.of(values[attack], values[~attack])

    def by_video(self) -> Scores:
        """The mean over a video's frames that have a face."""
        videos, first = np.unique(self.videos, return_index=True)
        sums, counts = (np.bincount(self.videos, w) for w in (np.nan_to_num(self.values), np.isfinite(self.values)))
        means, groups = (
            np.where(counts > 0, sums / np.maximum(counts, 1), np.nan),
            np.take(self.groups, first) if self.groups else (),
        )
        return Scores(means, self.species[first], videos, tuple(map(str, groups)))


def analyses(pipeline: Pipeline, items: Sequence[Presentation]) -> Iterator[tuple[Presentation, Analysis]]:
    for item in tqdm(items, "scoring", leave=False, disable=None):
        for frame in item.frames():
            yield item, analyze_for_attack(pipeline, frame, search=True)


def score_presentations(pipeline: Pipeline, items: Sequence[Presentation]) -> Scores:
    numbers: dict[tuple[str, str, str], int] = {}
    rows = [
        (
            frame.attack_score,
            item.species,
            numbers.setdefault((item.video, item.species, item.subject), len(numbers)),
            item.group,
        )
        for item, frame in analyses(pipeline, items)
    ]
    values, species, videos, groups = zip(*rows, strict=True)
    return Scores(np.array(values, float), np.array(species, object), np.array(videos), groups)


def _threshold_free(curve: Curve) -> dict[str, float]:
    at = {f"bpcer_at_apcer_{limit:g}": curve.at_misses(limit)[1] for limit in FIXED_APCERS}
    return {"eer": curve.eer, "auc": curve.auc, **at}


def _resampled(scores: Scores) -> dict[str, list[float]]:
    """95% intervals, from drawing each class's videos with replacement."""
    order = np.argsort(scores.videos, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(scores.videos[order])) + 1)
    attack, random = scores.attack, np.random.default_rng(0)
    classes = [[group for group in members if attack[group[0]] == side] for side in (False, True)]
    draws = []
    for _ in range(_RESAMPLES):
        chosen = [groups[index] for groups in classes for index in random.integers(len(groups), size=len(groups))]
        draws.append(_threshold_free(scores.curve(np.concatenate(chosen))))
    return {name: np.percentile([draw[name] for draw in draws], [2.5, 97.5]).tolist() for name in draws[0]}


def error_rates(scores: Scores, threshold: float) -> dict[str, Any]:
    """Frames of one video are far from independent, so each interval counts videos as its trials."""
    attack, missing = scores.attack, np.isnan(scores.values)
    wrong = (scores.counted >= threshold) != attack

    def rate(chosen: np.ndarray) -> np.ndarray:
        value = float(wrong[chosen].mean())
        return np.array([value, *wilson(value, len(np.unique(scores.videos[chosen])))])

    species = {name: rate(scores.species == name) for name in sorted(set(scores.species[attack]))}
    worst, bpcer = np.max(list(species.values()), axis=0), rate(~attack)
    rates = {"apcer": worst, "bpcer": bpcer, "acer": (worst + bpcer) / 2, "hter": (rate(attack) + bpcer) / 2}
    return {
        **{name: float(value[0]) for name, value in rates.items()},
        **_threshold_free(scores.curve()),
        "species": {
            name: {"apcer": float(value[0]), "interval": value[1:].tolist()} for name, value in species.items()
        },
        "intervals": {name: value[1:].tolist() for name, value in rates.items()} | _resampled(scores),
        "groups": rates_by_group(scores.groups, wrong, {"apcer": attack, "bpcer": ~attack}, scores.videos),
        "bonafide": int((~attack).sum()),
        "attacks": int(attack.sum()),
        "no_face": {"bonafide": int(missing[~attack].sum()), "attacks": int(missing[attack].sum())},
    }


@dataclass(frozen=True)
class PadReport:
    threshold: float
    threshold_from: str
    pack: str
    backend: str
    frames: Scores = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        heading = {name: getattr(self, name) for name in ("threshold", "threshold_from", "pack", "backend")}
        by_video = error_rates(self.frames.by_video(), self.threshold)
        return {**error_rates(self.frames, self.threshold), "by_video": by_video, **heading}


def evaluate_pad(pipeline: Pipeline, test: Sequence[Presentation], dev: Sequence[Presentation] = ()) -> PadReport:
    """The threshold is the development list's equal-error point, or else the model's. It never comes from `test`."""
    threshold = pipeline.pack.attack_threshold
    if dev:
        check_apart(dev, test)
        scores = score_presentations(pipeline, dev)
        found = np.isfinite(scores.values)
        if len(set(scores.attack[found])) < 2:
            raise InputError("the development list needs faces of both classes, and one class has none")
        threshold = scores.curve(found).balanced_threshold()
    if threshold is None:
        raise ModelError(
            f"the PAD of the pack {pipeline.pack.name} has no threshold: name a development list with --dev"
        )
    source = "the development list" if dev else "the model"
    return PadReport(threshold, source, **pipeline.origin, frames=score_presentations(pipeline, test))
