"""Plain measures of a face's pixels, for the quality limits.

Those that every frame needs come from kernels/measure_face.h. The others are only for references.
"""

from __future__ import annotations

import math
from functools import cache, cached_property

import numpy as np

from edgefr.ops.host import launch_alone
from edgefr.ops.measure_face import MeasureFace

_BURNT = 245  # MeasureFace::kBurnt


def _measured(picture: np.ndarray, **options: bool) -> MeasureFace:
    job = MeasureFace(np.ascontiguousarray(picture), **options)
    launch_alone("measure_face", job.parameters)
    return job


def colourfulness(picture: np.ndarray) -> float:
    """As in `Measures`, of any BGR picture."""
    return _measured(picture, is_face=False).measures().colourfulness


class ReferencePixels:
    """The measures of a reference's aligned BGR crop. `common` are a frame's, except for the tilt."""

    def __init__(self, crop: np.ndarray) -> None:
        job, size = _measured(crop, tilt=False), len(crop)
        self.common, self._grey = job.measures(), job.grey()
        self._inner = self._grey[size * 5 // 16 : size * 15 // 16, size // 4 : size * 3 // 4]  # brows to chin

    @property
    def detail(self) -> float:
        """Like `sharpness`, but at half the size, where a sensor's noise counts for less, and along diagonals too."""
        return min(self._details) / max(self.common.contrast, 1)

    @property
    def smear(self) -> float:
        """How many times more detail there is in one direction than in the other, against a still face's 1."""
        down, across, *_ = self._details
        ratio = (down + 0.01) / (1.5 * across + 0.01)  # a face's own edges mostly run across it
        return max(ratio, 1 / ratio)

    @property
    def blockiness(self) -> float:
        """The share of the face, where it is neither black nor white, that lies in squares of one grey level."""
        inner = self._inner
        corner = inner[:-1, :-1]
        unclipped = (corner > 255 - _BURNT) & (corner < _BURNT)
        flat = unclipped & (corner == inner[1:, :-1]) & (corner == inner[:-1, 1:]) & (corner == inner[1:, 1:])
        return np.count_nonzero(flat) / flat.size

    @property
    def midtones(self) -> float:
        """The share of the face that is in the middle three fifths of its range of grey levels."""
        darkest, lightest = float(self._inner.min()), float(self._inner.max())
        middle = np.abs(self._inner - (darkest + lightest) / 2) <= 0.3 * (lightest - darkest)
        return np.count_nonzero(middle) / middle.size

    @cached_property
    def _details(self) -> tuple[float, ...]:
        """Second differences at half the size: downwards, across, and along both diagonals."""
        # Only the part that is needed: the whole product wakes the BLAS's threads, which then spin on a core for 0.1 s.
        weights = _averaging(len(self._grey), 56)
        half = weights[18:53] @ (self._grey @ weights[14:42].T)
        straight = (_bend(rows[:-2], rows[1:-1], rows[2:]) for rows in (half, half.T))
        # A diagonal step is longer, which makes a sharp face's differences about 1.6 times as large.
        diagonal = (_bend(rows[:-2, :-2], rows[1:-1, 1:-1], rows[2:, 2:]) / 1.6 for rows in (half, half[::-1]))
        return (*straight, *diagonal)


@cache
def _averaging(size: int, cells: int) -> np.ndarray:
    """The (cells, size) matrix that averages a row of pixels into equal cells."""
    borders, pixels = np.linspace(0, size, cells + 1)[:, None], np.arange(size)
    overlap = (np.minimum(borders[1:], pixels + 1) - np.maximum(borders[:-1], pixels)).clip(0)
    return (overlap * cells / size).astype(np.float32)


def _bend(before: np.ndarray, middle: np.ndarray, after: np.ndarray) -> float:
    """The root mean square of the second differences."""
    differences = (before + after - middle - middle).ravel("K")
    return math.sqrt(differences @ differences / differences.size)
