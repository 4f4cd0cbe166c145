"""Each band's influence on a score (Huber and Damer)."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from edgefr.files import PathLike
from edgefr.ops.bands import Bands
from edgefr.results import Result

Kind = Literal["match", "attack"]

_NOISE = 1e-5  # a change of score that float32 rounding can cause


@dataclass(frozen=True)
class Band(Result):
    low: float  # the band holds the radii in (low, high], in cycles across the crop
    high: float
    delta: float  # the score without the band, less the score with it
    absolute: float  # |delta| / total
    directed: float  # delta / total


@dataclass(frozen=True)
class Explanation(Result):
    kind: Kind  # which score is explained
    score: float
    threshold: float | None
    summary: str
    width: float
    norm: str
    total: float  # Σ|delta|
    bands: tuple[Band, ...]
    pack: str
    backend: str
    reference: np.ndarray | None = field(default=None, repr=False, compare=False)  # aligned BGR crops
    probe: np.ndarray | None = field(default=None, repr=False, compare=False)
    # For an attack, by the first LMFD model: 14×14 attack scores, the BGR crop they cover, and its four components.
    pixel_map: tuple[tuple[float, ...], ...] | None = None
    pad_crop: np.ndarray | None = field(default=None, repr=False, compare=False)
    components: np.ndarray | None = field(default=None, repr=False, compare=False)  # (4, size, size, 3)

    def plot(self, path: PathLike) -> None:
        """Writes a picture, whose type follows the name. It shows faces, so only its owner can read it."""
        from edgefr.explain.plots import plot_explanation

        plot_explanation(self, path)


def influences(scores: np.ndarray, bands: Bands) -> tuple[tuple[Band, ...], float]:
    """`scores` is the unmasked score, then the score without each band. Returns the bands and Σ|delta|."""
    deltas = scores[1:] - scores[0]
    total = float(np.abs(deltas).sum())
    shares = deltas / total if np.abs(deltas).max() > _NOISE else np.zeros_like(deltas)
    return tuple(
        Band(bands.edge(index), bands.edge(index + 1), delta, abs(share), share)
        for index, (delta, share) in enumerate(zip(deltas.tolist(), shares.tolist(), strict=True))
    ), total


def detail_name(band: Band) -> str:
    middle = (band.low + band.high) / 2
    if middle <= 8:
        return "overall shape and shading"
    return "the main features" if middle <= 24 else "fine detail" if middle <= 48 else "the finest texture"


def summarise(kind: Kind, score: float, threshold: float | None, bands: tuple[Band, ...]) -> str:
    """One sentence for an officer."""
    if threshold is None:
        verdict = f"The {kind} score is {score:.2f}, with no calibrated threshold"
    else:
        over, under = {
            "match": ("The faces match", "The faces do not match"),
            "attack": ("This looks like a photo or a screen", "This looks like a live face"),
        }[kind]
        verdict = f"{over if score >= threshold else under} (score {score:.2f}, threshold {threshold:.2f})"
    top = max(bands, key=lambda band: band.absolute)
    if top.absolute == 0:
        return f"{verdict}, and no single band changes that."
    towards = {"match": ("more alike", "less alike"), "attack": ("more suspect", "less suspect")}[kind][top.delta > 0]
    subject = "them" if kind == "match" else "it"
    return (
        f"{verdict}; the strongest influence ({top.absolute:.0%}) is {detail_name(top)}, "
        f"{top.low:g} to {top.high:g} cycles, making {subject} look {towards}."
    )
