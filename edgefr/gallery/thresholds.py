"""The thresholds of a search, which rise with the gallery's size.

A stranger has one chance at each entry, so among `size` entries the false positive identification rate (FPIR) is at
most `size` times the false match rate (FMR) of one comparison. The threshold for that FMR comes from the site's
calibration where that has enough people, and otherwise from `assets/search_bounds.json`, which belongs to one
embedder's exact file and which `python -m bench.search_bounds` writes. Nothing is extrapolated.
"""

from __future__ import annotations

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgefr.core.settings import GallerySettings
from edgefr.models.pack import Bounds, Calibration

BOUNDS_FILE = Path(__file__).parents[1] / "assets" / "search_bounds.json"
_RIVAL_RATE = 0.01  # of travellers who have a rival, and of enrolments that report a duplicate, by chance alone
UNKNOWN_THRESHOLD = 0.5  # for telling two enrolled faces apart, where nothing is known of the embedder


class SearchThresholds(NamedTuple):
    match: float  # that the best candidate must reach
    rival: float  # at which another entry may be the same person too
    supported: bool  # whether any data backs `match` at this size. If not, it is the highest that some does


@cache
def _shipped_bounds() -> dict[str, Bounds]:
    return msgspec.json.decode(BOUNDS_FILE.read_bytes(), type=dict[str, Bounds])


def _reaches(bounds: Bounds, fmr: float) -> bool:
    return bool(bounds) and fmr >= bounds[-1][0] * (1 - 1e-9)


def _look_up(bounds: Bounds, fmr: float) -> float:
    """Interpolates on the logarithm of the FMR, and stops at either end."""
    rates, scores = zip(*bounds, strict=True)
    return float(np.interp(-math.log(fmr), -np.log(rates), scores))


def _threshold(embedder: str, site: Calibration | None, fmr: float) -> tuple[float, bool]:
    shipped = _shipped_bounds().get(embedder, ())
    if site is not None and _reaches(site.bounds, fmr):
        return max(site.threshold, _look_up(site.bounds, fmr)), True
    known = [_look_up(shipped, fmr)] if shipped else []
    if site is not None:
        # Too few people cannot show that a threshold is safe, but their scores can show that it is not.
        seen = tuple((rate, score) for score, rate in site.curve)
        known += [site.threshold, *(_look_up(table, fmr) for table in (seen, site.bounds) if table)]
    return max(known, default=UNKNOWN_THRESHOLD), _reaches(shipped, fmr)


def search_thresholds(
    embedder: str, site: Calibration | None, size: int, fpir: float = GallerySettings().max_fpir
) -> SearchThresholds:
    """Returns the thresholds for a gallery of `size` entries. Neither is ever under the pack's own for 1:1."""
    match, supported = _threshold(embedder, site, fpir / max(size, 1))
    rival, _ = _threshold(embedder, site, _RIVAL_RATE / max(size, 1))
    return SearchThresholds(match, min(match, rival), supported)


def largest_gallery(embedder: str, site: Calibration | None, fpir: float = GallerySettings().max_fpir) -> int:
    """Returns the most entries among which a search may accept."""
    tables = (_shipped_bounds().get(embedder), site and site.bounds)
    return max((math.floor(fpir / table[-1][0] * (1 + 1e-9)) for table in tables if table), default=0)
