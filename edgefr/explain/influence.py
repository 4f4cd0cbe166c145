"""Each band's influence on a score (Huber and Damer)."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from edgefr.core.bands import Bands
from edgefr.core.files import PathLike
from edgefr.core.results import Result
from edgefr.models.manifest import Typical

Kind = Literal["match", "attack"]

_NOISE = 1e-5  # a change of score that float32 rounding can cause


@dataclass(frozen=True)
class Band(Result):
    """One ring of spatial frequencies, and its influence on the score."""

    low: float  # the band holds the radii in (low, high], in cycles across the crop
    high: float
    delta: float  # the score without the band, less the score with it
    absolute: float  # |delta| / total
    directed: float  # delta / total
    typical: tuple[float, float] | None = None  # the range of `absolute` in nine of ten genuine pairs


@dataclass(frozen=True)
class Region(Result):
    """Where one band matters."""

    low: float
    high: float
    deltas: tuple[tuple[float, ...], ...]  # row by row: the change of score when it is removed inside that window


class Presented(NamedTuple):
    """One of the two people of a transaction in which the person changed."""

    crop: np.ndarray
    score: float  # their own match score


@dataclass(frozen=True)
class Explanation(Result):
    """How far each frequency band moves a match score or an attack score."""

    kind: Kind  # which score is explained: match or attack
    score: float
    threshold: float | None
    summary: str  # one sentence for an officer
    width: float  # of each band, in cycles
    norm: str  # of a frequency's radius: l2 or l1
    total: float  # Σ|delta|
    bands: tuple[Band, ...]
    pack: str
    backend: str
    fmr: float | None = None  # the false match rate at a match score, for a pack from `edgefr calibrate`
    fmr_is_bound: bool = False  # the score is past all of the calibration's impostors, so `fmr` is an upper bound
    notes: tuple[str, ...] = ()  # what is unusual about this pair
    regions: tuple[Region, ...] = ()
    reference: np.ndarray | None = field(default=None, repr=False, compare=False)  # aligned BGR crops
    probe: np.ndarray | None = field(default=None, repr=False, compare=False)
    people: tuple[Presented, ...] = field(default=(), repr=False, compare=False)  # the first, and then the second
    scene: np.ndarray | None = field(default=None, repr=False, compare=False)  # an attack, with its surroundings
    empty_scene: np.ndarray | None = field(default=None, repr=False, compare=False)  # what `scene` should have shown
    # For an attack, by the first LMFD model: 14×14 attack scores, the BGR crop they cover, and its four components.
    pixel_map: tuple[tuple[float, ...], ...] | None = None
    pad_crop: np.ndarray | None = field(default=None, repr=False, compare=False)
    components: np.ndarray | None = field(default=None, repr=False, compare=False)  # (4, size, size, 3)

    def plot(self, path: PathLike) -> None:
        """Writes a picture, whose type follows the name. It shows faces, so only its owner can read it."""
        from edgefr.core.figures import save_figure
        from edgefr.explain.plots import draw

        save_figure(draw(self), path, private=True)


def influences(scores: np.ndarray, bands: Bands, typical: Typical | None = None) -> tuple[tuple[Band, ...], float]:
    """`scores` is the unmasked score, then the score without each band. Returns the bands and Σ|delta|."""
    deltas = scores[1:] - scores[0]
    total = float(np.abs(deltas).sum())
    shares = deltas / total if np.abs(deltas).max() > _NOISE else np.zeros_like(deltas)
    ranges = typical.ranges if typical and len(typical.ranges) == len(deltas) else (None,) * len(deltas)
    return tuple(
        Band(bands.edge(index), bands.edge(index + 1), delta, abs(share), share, ranges[index])
        for index, (delta, share) in enumerate(zip(deltas.tolist(), shares.tolist(), strict=True))
    ), total
