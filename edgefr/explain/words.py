"""An explanation in plain words."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edgefr.core.bands import Bands
from edgefr.explain.influence import Band, Explanation, Kind

# A PAD model's crop may hold much more than the face.
_DETAILS = {
    "match": ("overall shape and shading", "the main features", "fine detail", "the finest texture"),
    "attack": ("overall light and layout", "outlines and edges", "fine detail", "the finest texture"),
}
# For a score under its threshold, and then over it.
_VERDICTS = {
    "match": ("The faces do not match", "The faces match"),
    "attack": ("This looks like a live face", "This looks like a photo or a screen"),
}
_DRIVERS = {
    "match": ("They differ most in", "They agree most in"),
    "attack": ("The strongest sign of that lies in", "The strongest sign of that lies in"),
}
_REASONS = {
    "scene_hidden": (
        "The room was not to be seen behind the traveller. A photo or a screen may have filled the camera's view, "
        "or the camera was moved."
    ),
    "too_few_passing_frames": (
        "The mean scores pass, but too few single frames did, or not the last. What follows is about one that failed."
    ),
    "close_candidates": "Two enrolled people match this face. What follows is about the one who matches best.",
    "gallery_too_large": "No threshold is known to be safe for a gallery this large. This is its best candidate.",
    "not_enrolled": "Nobody in the gallery matches. What follows is about the nearest entry.",
}
_NO_DRIVER = "No single band of detail accounts for that."
_FRAME_PROBLEMS = {
    "dark": "too dark",
    "blurred": "blurred",
    "too_small": "of too small a face",
    "too_far": "of a distant face",
    "cut_off": "of a face that is cut off",
    "turned": "of a turned face",
    "tilted": "of a tilted face",
}
_MANY_FRAMES = 0.3  # with one quality problem: then the usable frames were probably near that limit too
_SLIGHT = 0.05  # a share of the influence that drives nothing
_LACKING = 0.3  # of the other face's fine detail, in amplitude
_UNUSUAL = 0.03  # past the typical range, in shares of the influence: less would be noted for most pairs


def detail_name(band: Band, kind: Kind = "match") -> str:
    middle = (band.low + band.high) / 2
    return _DETAILS[kind][sum(middle > edge for edge in (8, 24, 48))]


def summarise(found: Explanation, reasons: tuple[str, ...] = (), unusable: Mapping[str, float] | None = None) -> str:
    """A few sentences for an officer: what drove the verdict, any quality cause, and the band that did the most.

    A transaction adds its `reasons`, and the share of its frames that were `unusable` for each quality problem.
    """
    kind, score, threshold = found.kind, found.score, found.threshold
    if threshold is None:
        top = max(found.bands, key=lambda band: band.absolute)
        driver = f"It rests most on {_band_words(top, kind)}." if top.absolute else _NO_DRIVER
        return f"The {kind} score is {score:.2f}, with no calibrated threshold. {driver}"
    over, sentences = score >= threshold, []
    if found.people:
        first, second = (person.score for person in found.people)
        sentences.append(
            f"The person changed: the first matches the reference at {first:.2f}, the second at {second:.2f}."
        )
    sentences += [sentence for reason, sentence in _REASONS.items() if reason in reasons]
    verdict = "The faces fall just short of a match" if "close_to_threshold" in reasons else _VERDICTS[kind][over]
    if found.people and kind == "match":
        verdict = f"The {'second' if second < first else 'first'} person {'matches' if over else 'does not match'}"
    digits = next((count for count in range(2, 9) if round(score, count) != round(threshold, count)), 2)
    sentences.append(f"{verdict} (score {score:.{digits}f}, threshold {threshold:.{digits}f}).")
    if over == (kind == "attack") and (causes := _quality_causes(found, unusable or {})):
        sentences.append(f"Poor quality may be the cause: {', and '.join(causes)}.")
    # A band that raises the score is one without which it falls.
    top = (min if over else max)(found.bands, key=lambda band: band.directed)
    drives = (-top.directed if over else top.directed) >= _SLIGHT
    return " ".join([*sentences, f"{_DRIVERS[kind][over]} {_band_words(top, kind)}." if drives else _NO_DRIVER])


def _band_words(band: Band, kind: Kind) -> str:
    return f"{detail_name(band, kind)} ({band.low:g} to {band.high:g} cycles, {band.absolute:.0%} of the influence)"


def _quality_causes(found: Explanation, unusable: Mapping[str, float]) -> list[str]:
    causes = []
    if found.kind == "match" and (lack := _lack_of_detail(found.reference, found.probe)):
        causes.append(f"the {'presented face' if lack[0] == 'probe' else 'reference'} lacks fine detail")
    worst = max(_FRAME_PROBLEMS, key=lambda name: unusable.get(name, 0))
    if unusable.get(worst, 0) >= _MANY_FRAMES:
        causes.append(f"{unusable[worst]:.0%} of the frames were {_FRAME_PROBLEMS[worst]}")
    return causes


def _lack_of_detail(reference: np.ndarray | None, probe: np.ndarray | None) -> tuple[str, str, float] | None:
    """If one face has far less fine detail: which, the other's name, and the share of the other's that it has."""
    if reference is None or probe is None:
        return None
    first, second = _fine_detail(reference), _fine_detail(probe)
    if not min(first, second) < _LACKING * max(first, second):
        return None
    return ("probe", "reference", second / first) if second < first else ("reference", "probe", first / second)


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
    if lack := _lack_of_detail(reference, probe):
        found.append("The {} lacks fine detail: it has {share:.0%} of the {}'s.".format(*lack[:2], share=lack[2]))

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
