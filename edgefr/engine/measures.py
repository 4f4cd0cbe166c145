"""Plain measures of a face's pixels, for the quality limits.

Places are given in the aligned face, whose eyes lie at (38, 52) and (74, 52) of 112×112. Faces are compared with
their own other parts, never with a skin colour.
"""

from __future__ import annotations

import math
from functools import cache, cached_property, lru_cache

import numpy as np

_LUMA = np.array([0.114, 0.587, 0.299], np.float32)
_BURNT = 245  # the grey level from which a pixel has lost its detail
_CELLS = 28  # across the reduced face, each for 4×4 of its 112×112 pixels
_TILTS = (20, -20, 30, -30, 45, -45, 60, -60, 75, -75, 90, -90, 120, -120, 140, -140, 160, -160, 180)  # degrees
_SHIFTS = [complex(across, down) for across in (-1.5, 0, 1.5) for down in (-1.5, 0, 1.5)]  # cells
# A sketch of a face, as soft spots: centre, half width, half height and brightness.
_SKETCH = (
    (38 + 51j, 8, 4, -1),  # eyes
    (74 + 51j, 8, 4, -1),
    (36 + 41j, 10, 2.5, -0.7),  # brows
    (76 + 41j, 10, 2.5, -0.7),
    (56 + 62j, 4, 10, 0.4),  # the ridge of the nose
    (56 + 78j, 8, 2.5, -0.6),  # nostrils
    (56 + 93j, 12, 3.5, -0.8),  # mouth
)


class FacePixels:
    """The measures of one aligned BGR crop. Those that not every caller needs are computed on request."""

    def __init__(self, crop: np.ndarray) -> None:
        size = len(crop)
        self._grey = (crop.reshape(-1, 3).astype(np.float32) @ _LUMA).reshape(size, size)
        self._cells = _reduced(self._grey, _CELLS)
        self._inner = self._grey[size * 5 // 16 : size * 15 // 16, size // 4 : size * 3 // 4].copy()  # brows to chin
        self.brightness, self.contrast = _moments(self._inner)
        self.burnt = np.count_nonzero(self._inner >= _BURNT) / self._inner.size

    @property
    def sharpness(self) -> float:
        """The deviation of second differences over the face's own, in the weaker direction: motion blurs only one."""
        return min(_bend(rows[:-2], rows[1:-1], rows[2:]) for rows in (self._inner, self._inner.T)) / self._spread

    @property
    def detail(self) -> float:
        """Like `sharpness`, but at half the size, where a sensor's noise counts for less, and along diagonals too."""
        return min(self._details) / self._spread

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

    @property
    def _spread(self) -> float:
        return max(self.contrast, 1)

    @property
    def midtones(self) -> float:
        """The share of the face that is in the middle three fifths of its range of grey levels."""
        darkest, lightest = float(self._inner.min()), float(self._inner.max())
        middle = np.abs(self._inner - (darkest + lightest) / 2) <= 0.3 * (lightest - darkest)
        return np.count_nonzero(middle) / middle.size

    @cached_property
    def eye_light(self) -> float:
        """The brighter parts of the eyes against the cheeks. Dark lenses leave no bright part."""
        eyes, cheeks = (np.sort(self._cells.take(place)) for place in _eyes_and_cheeks())
        return float(eyes[len(eyes) * 4 // 5]) / max(float(cheeks[len(cheeks) // 2]), 1)

    @property
    def mouth_detail(self) -> float:
        """Changes from left to right about the nose and mouth, against those about the eyes. Pleats make none."""
        steps = np.abs(self._cells[:, 1:] - self._cells[:, :-1])
        mouth, eyes = steps[18:25, 9:18], steps[10:15, 7:20]
        return float(mouth.sum()) / mouth.size / max(float(eyes.sum()) / eyes.size, 0.01)

    @property
    def tilted_fit(self) -> float:
        """How much better a turned sketch of a face fits than an upright one. It is negative for an upright face.

        A detector gives a tilted face nearly upright landmarks, so the tilt is still there in the aligned crop.
        """
        cells, inside = self._cells, _sketch_cells()
        edges = _edges(
            cells.take(inside + 1) - cells.take(inside - 1), cells.take(inside + _CELLS) - cells.take(inside - _CELLS)
        )
        fits = _sketches() @ edges
        return float(fits[len(_SHIFTS) :].max() - fits[: len(_SHIFTS)].max())


def colourfulness(picture: np.ndarray) -> float:
    """The colour that brightness does not explain, over the contrast. Grey and tinted monochrome have next to none."""
    samples = picture.take(_sampled_bytes(*picture.shape[:2])).astype(np.float32)
    # Large cells average a sensor's colour noise away, but where a tint is not linear, they mix new colours at edges.
    return min(_unexplained_colour(samples, cells) for cells in (24, 12))


def _unexplained_colour(samples: np.ndarray, cells: int) -> float:
    colours = _reduced(samples, cells).reshape(3, -1)
    grey = _LUMA @ colours
    # A tint may follow any curve from black to white, so each cell is compared with the next brighter one.
    tints = (colours - grey).take(grey.argsort(), 1)
    steps = tints[:, 1:] - tints[:, :-1]
    squares = np.sort((steps * steps).sum(axis=0))
    upper_quartile = math.sqrt(squares[len(squares) * 3 // 4])  # a coloured clock in the picture would raise a mean
    return upper_quartile / max(_moments(grey)[1], 1)


@lru_cache(4)
def _sampled_bytes(height: int, width: int) -> np.ndarray:
    """Where a picture holds the three colours of an even grid of 48×48 pixels, as (3, 48, 48) indices."""
    rows, columns = ((2 * np.arange(48) + 1) * side // 96 for side in (height, width))
    return 3 * (rows[:, None] * width + columns) + np.arange(3)[:, None, None]


@cache
def _averaging(size: int, cells: int) -> np.ndarray:
    """The (cells, size) matrix that averages a row of pixels into equal cells."""
    borders, pixels = np.linspace(0, size, cells + 1)[:, None], np.arange(size)
    overlap = (np.minimum(borders[1:], pixels + 1) - np.maximum(borders[:-1], pixels)).clip(0)
    return (overlap * cells / size).astype(np.float32)


def _reduced(planes: np.ndarray, cells: int) -> np.ndarray:
    weights = _averaging(planes.shape[-1], cells)
    return weights @ planes @ weights.T


def _moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and the deviation. On so few values, `mean` and `std` spend most of their time in Python."""
    mean = float(values.sum()) / values.size
    centred = values.ravel() - mean
    return mean, math.sqrt(centred @ centred / values.size)


def _bend(before: np.ndarray, middle: np.ndarray, after: np.ndarray) -> float:
    """The root mean square of the second differences."""
    differences = (before + after - middle - middle).ravel("K")
    return math.sqrt(differences @ differences / differences.size)


@cache
def _eyes_and_cheeks() -> tuple[np.ndarray, np.ndarray]:
    index = np.arange(_CELLS**2).reshape(_CELLS, _CELLS)
    return index[12:15, [8, 9, 10, 11, 16, 17, 18, 19]].ravel(), index[17:20, [8, 9, 10, 17, 18, 19]].ravel()


_SKETCH_CENTRE, _SKETCH_RADIUS = 13.5 + 16.5j, 10.5  # in cells: a disc that stays on the face however it is turned


@cache
def _sketch_cells() -> np.ndarray:
    down, across = np.divmod(np.arange(_CELLS * (_CELLS - 1)), _CELLS)
    return np.flatnonzero(np.abs(across + 1j * down - _SKETCH_CENTRE) <= _SKETCH_RADIUS)


def _edges(across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Gradients as one unit vector, along the last axis. Strong ones are damped, so that no one edge decides."""
    strength = np.hypot(across, down)
    damping = strength + (strength.sum(-1, keepdims=True) / strength.shape[-1] + 1e-3)
    edges = np.concatenate([across / damping, down / damping], -1)
    return edges / np.sqrt((edges * edges).sum(-1, keepdims=True) + 1e-6)


@cache
def _sketches() -> np.ndarray:
    """The sketch's edges, a row for each tilt and shift. The upright ones come first."""
    down, across = np.divmod(_sketch_cells(), _CELLS)
    turns = np.exp(1j * np.radians([0, *_TILTS]))[:, None, None]
    shifts = np.array(_SHIFTS)[:, None]

    def drawn(step: complex) -> np.ndarray:
        cells = (across + 1j * down + step - _SKETCH_CENTRE - shifts) * turns + _SKETCH_CENTRE
        places = (4 * cells + (1.5 + 1.5j)).reshape(-1, len(down))
        x, y = places.real.astype(np.float32), places.imag.astype(np.float32)
        spots = [
            level * np.exp(np.maximum(-(((x - at.real) / wide) ** 2 + ((y - at.imag) / high) ** 2) / 2, -20))
            for at, wide, high, level in _SKETCH
        ]
        return np.sum(spots, axis=0)

    return _edges(drawn(1) - drawn(-1), drawn(1j) - drawn(-1j))
