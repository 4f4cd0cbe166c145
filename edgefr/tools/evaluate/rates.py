"""Error rates of any detector that says yes at `score >= threshold`.

For PAD the positives are attacks, and for verification they are genuine pairs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

_Z = 1.959964  # 95%, two-sided


@dataclass(frozen=True)
class Curve:
    """One point for each distinct score, and a last one past them all."""

    thresholds: np.ndarray  # ascending
    misses: np.ndarray  # the share of positives under the threshold: APCER or FNMR
    alarms: np.ndarray  # the share of negatives at or over it: BPCER or FMR

    @classmethod
    def of(cls, positives: np.ndarray, negatives: np.ndarray) -> Curve:
        thresholds = np.append(np.unique(np.concatenate([positives, negatives])), np.inf)
        misses = np.searchsorted(np.sort(positives), thresholds) / len(positives)
        alarms = (len(negatives) - np.searchsorted(np.sort(negatives), thresholds)) / len(negatives)
        return cls(thresholds, misses, alarms)

    @property
    def eer(self) -> float:
        """Where the two rates cross, along the straight line between neighbouring points."""
        return float(np.interp(0, self.misses - self.alarms, self.misses))

    @property
    def auc(self) -> float:
        return float(np.sum(-np.diff(self.alarms) * (1 - (self.misses[1:] + self.misses[:-1]) / 2)))

    def at_alarms(self, limit: float) -> tuple[float, float]:
        """The lowest threshold whose alarm rate is at most `limit`, and its miss rate."""
        index = int(np.argmax(self.alarms <= limit))
        return float(self.thresholds[index]), float(self.misses[index])

    def lowest_threshold(self, limit: float) -> float:
        """Just over the highest score that must not alarm. `at_alarms` may be a positive's score, far above it."""
        return float(np.nextafter(self.thresholds[max(int(np.argmax(self.alarms <= limit)) - 1, 0)], np.inf))

    def at_misses(self, limit: float) -> tuple[float, float]:
        """The highest threshold whose miss rate is at most `limit`, and its alarm rate."""
        index = int(np.flatnonzero(self.misses <= limit)[-1])
        return float(self.thresholds[index]), float(self.alarms[index])

    def balanced_threshold(self) -> float:
        """For scores from 0 to 1: the equal-error point, in the middle of the gap between two scores."""
        index = int(np.argmin(np.maximum(self.misses, self.alarms)))
        edges = np.concatenate([[0], self.thresholds[:-1], [1]])
        return float(np.clip((edges[index] + edges[index + 1]) / 2, 1e-6, 1 - 1e-6))


def wilson(rate: float, trials: float) -> tuple[float, float]:
    """A 95% interval for a rate. Unlike a bootstrap's, it does not collapse when no error is seen."""
    spread = _Z * math.sqrt(rate * (1 - rate) / trials + (_Z / (2 * trials)) ** 2)
    centre, scale = rate + _Z**2 / (2 * trials), 1 + _Z**2 / trials
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)


def trials_needed(target: float) -> int:
    """The fewest trials whose interval can end under `target`, with no error among them."""
    return math.ceil(_Z**2 * (1 - target) / target)


def allowed_rate(target: float, trials: float) -> float:
    """The highest observed rate whose interval ends at `target`."""
    return max(0.0, target - _Z * math.sqrt(target * (1 - target) / trials))


def rates_by_group(
    groups: Sequence[str], wrong: np.ndarray, classes: Mapping[str, np.ndarray], trials: np.ndarray | None = None
) -> dict[str, dict[str, Any]]:
    """Each named group's error rates, with their 95% intervals. A rate for which a group has no rows is `None`.

    `classes` says which rows each rate is over. Rows with the same number in `trials` count as one trial. Groups whose
    names differ only in case are one, under the first spelling.
    """
    spellings: dict[str, str] = {}
    names = np.array([spellings.setdefault(group.casefold(), group) for group in groups], object)
    trials = np.arange(len(names)) if trials is None else trials
    found: dict[str, dict[str, Any]] = {}
    for group in sorted(filter(None, spellings.values())):
        found[group] = {"intervals": {}, "trials": {}}
        for rate, rows in classes.items():
            chosen = rows & (names == group)
            count = found[group]["trials"][rate] = len(np.unique(trials[chosen]))
            value = found[group][rate] = float(wrong[chosen].mean()) if count else None
            found[group]["intervals"][rate] = None if value is None else wilson(value, count)
    return found
