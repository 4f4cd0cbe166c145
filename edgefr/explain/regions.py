"""Where on the face a band matters: it is removed inside one smooth window at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from edgefr.core.bands import Bands
from edgefr.core.errors import InputError
from edgefr.engine.pipeline import Pipeline
from edgefr.explain.influence import Explanation, Region
from edgefr.explain.windows import GRID, windows

MAX_BANDS = 6


def band_number(explanation: Explanation, region: Region) -> int:
    return [band.low for band in explanation.bands].index(region.low)


def find_regions(pipeline: Pipeline, explanation: Explanation, count: int) -> tuple[Region, ...]:
    """For the `count` most influential bands, the strongest first."""
    if not isinstance(count, int) or not 1 <= count <= MAX_BANDS:
        raise InputError(f"expected to map from 1 to {MAX_BANDS} bands, got {count!r}")
    reference, probe, rows = explanation.reference, explanation.probe, explanation.bands
    if reference is None or probe is None:
        raise InputError("a reference that was enrolled without its image cannot show where bands matter")
    chosen = sorted(range(len(rows)), key=lambda index: -rows[index].absolute)[:count]

    def variants(xp: Any, pair: Any, parts: Any) -> Iterator[Any]:
        yield pair
        shapes = xp.asarray(windows(len(probe)))
        for index in chosen:
            for shape in shapes:
                yield pair - shape * parts[index]

    scores = pipeline.score_variants([reference, probe], Bands(explanation.width, explanation.norm), variants)
    grids = (scores[1:] - scores[0]).reshape(-1, GRID, GRID).tolist()
    return tuple(
        Region(rows[i].low, rows[i].high, tuple(map(tuple, grid))) for i, grid in zip(chosen, grids, strict=True)
    )
