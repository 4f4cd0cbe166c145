"""The few directions towards which an embedder pulls all poor faces, which is why two of them match.

They belong to one model's exact file. `python -m bench.poor_pictures --fit` finds them, and writes them to
`assets/collapse.json`. An embedder that is not listed there has none, and its faces are judged by their pixels alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

DIRECTIONS_FILE = Path(__file__).parents[1] / "assets" / "collapse.json"


class Direction(msgspec.Struct, frozen=True):
    """Scaled so that `weights · embedding − offset` has mean 0 and deviation 1 over ordinary photos."""

    problem: str  # that pulls faces this way
    offset: float
    weights: list[float]


class Collapse:
    """One embedder's directions."""

    def __init__(self, directions: Sequence[Direction]) -> None:
        self._problems = [direction.problem for direction in directions]
        self._offsets = np.array([direction.offset for direction in directions], np.float32)
        self._weights = np.array([direction.weights for direction in directions], np.float32)

    def pulls(self, embedding: np.ndarray | None) -> dict[str, float]:
        """For each problem, how many deviations the embedding lies towards it. The strongest comes first."""
        if embedding is None or not self._problems:
            return {}
        pulls: dict[str, float] = {}
        for pull, problem in sorted(
            zip((self._weights @ embedding - self._offsets).tolist(), self._problems, strict=True), reverse=True
        ):
            pulls.setdefault(problem, pull)
        return pulls


def read_directions() -> dict[str, list[Direction]]:
    """Every listed embedder's directions, by the sha256 of its file."""
    return msgspec.json.decode(DIRECTIONS_FILE.read_bytes(), type=dict[str, list[Direction]])


@cache
def collapse_of(embedder_sha256: str) -> Collapse:
    return Collapse(read_directions().get(embedder_sha256, []))
