"""An explanation in plain words."""

from __future__ import annotations

import numpy as np

from edgefr.core.bands import Bands
from edgefr.explain.influence import Band, Kind

# A PAD model's crop may hold much more than the face.
_DETAILS = {
    "match": ("overall shape and shading", "the main features", "fine detail", "the finest texture"),
    "attack": ("overall light and layout", "outlines and edges", "fine detail", "the finest texture"),
}
_LACKING = 0.3  # of the other face's fine detail, in amplitude
_UNUSUAL = 0.03  # past the typical range, in shares of the influence: less would be noted for most pairs


def detail_name(band: Band, kind: Kind = "match") -> str:
    middle = (band.low + band.high) / 2
    return _DETAILS[kind][sum(middle > edge for edge in (8, 24, 48))]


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
        f"{verdict}; the strongest influence ({top.absolute:.0%}) is {detail_name(top, kind)}, "
        f"{top.low:g} to {top.high:g} cycles, making {subject} look {towards}."
    )


def _fine_detail(crop: np.ndarray) -> float:
    """The amplitude from 24 to 48 cycles against that from 4 to 16, inside a window on the face."""
    window, grey = np.hanning(len(crop)), crop.mean(axis=2)
    power = np.abs(np.fft.rfft2((grey - grey.mean()) * window * window[:, None])) ** 2
    radius = np.sqrt(Bands().measures(len(crop)))
    fine, coarse = (power[(radius > low) & (radius <= high)].sum() for low, high in ((24, 48), (4, 16)))
    return float(np.sqrt(fine / (coarse + 1e-9)))


def notes(bands: tuple[Band, ...], reference: np.ndarray | None, probe: np.ndarray | None) -> tuple[str, ...]:
    """What is unusual about a pair."""
    found = []
    if reference is not None and probe is not None:
        first, second = _fine_detail(reference), _fine_detail(probe)
        if min(first, second) < _LACKING * max(first, second):
            lacking, other = ("probe", "reference") if second < first else ("reference", "probe")
            share = min(first, second) / max(first, second)
            found.append(f"The {lacking} lacks fine detail: it has {share:.0%} of the {other}'s.")

    def excess(band: Band) -> float:
        return max(band.typical[0] - band.absolute, band.absolute - band.typical[1]) if band.typical else 0

    odd = max(bands, key=excess)
    if odd.typical and excess(odd) > _UNUSUAL and any(band.absolute for band in bands):
        low, high = odd.typical
        found.append(
            f"From {odd.low:g} to {odd.high:g} cycles ({detail_name(odd)}) the influence is unusually "
            f"{'high' if odd.absolute > high else 'low'}: {odd.absolute:.0%}, "
            f"where genuine pairs have {low:.0%} to {high:.0%}."
        )
    return tuple(found)
