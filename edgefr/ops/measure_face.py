"""The launcher for `measure_face`, which runs only on a CPU, and the sketches of a face that it is given."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from edgefr import _native
from edgefr.ops.device import struct

_CELLS = 28  # MeasureFace::kCells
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
_SKETCH_CENTRE, _SKETCH_RADIUS = 13.5 + 16.5j, 10.5  # in cells: a disc that stays on the face however it is turned


class Measures(NamedTuple):
    """Of the face from brows to chin, unless one says otherwise."""

    brightness: float  # the mean grey level
    contrast: float  # their deviation
    burnt: float  # the share that is white
    sharpness: float  # second differences over the contrast, in the weaker direction: motion blurs only one
    eye_light: float  # the brighter parts of the eyes against the cheeks. Dark lenses leave no bright part
    mouth_detail: float  # changes from left to right about the nose and mouth, against the eyes'. Pleats make none
    # How much better a turned sketch of a face fits than an upright one: negative for an upright face. A detector
    # gives a tilted face nearly upright landmarks, so the tilt is still there in the aligned crop.
    tilted_fit: float
    # Of the whole picture: the colour that brightness does not explain, over the contrast. Grey and tinted monochrome
    # have next to none.
    colourfulness: float


class MeasureFace:
    """Holds what a launch on `pixels` needs. They are a dense BGR picture, and if `is_face` an aligned, square one."""

    def __init__(self, pixels: np.ndarray, is_face: bool = True, tilt: bool = True) -> None:
        """Without `tilt`, `tilted_fit` is not measured."""
        height, width, _ = pixels.shape
        assert pixels.dtype == np.uint8 and pixels.flags.c_contiguous and (height == width or not is_face)
        # Threads that miss the cache together each get sketches of their own, which only this keeps alive.
        self._pixels, self._sketches = pixels, _sketches() if is_face and tilt else (0, None)
        self._grey = np.empty((height + _CELLS, width) if is_face else 0, np.float32)
        self._out = np.zeros((), _native.layouts["face_measures"])
        self.parameters = struct(
            "measure_face",
            pixels=pixels.ctypes.data,
            width=width,
            height=height,
            is_face=is_face,
            sketches=self._sketches[0],
            grey=self._grey.ctypes.data,
            out=self._out.ctypes.data,
        )

    def measures(self) -> Measures:
        return Measures(*self._out.item())

    def grey(self) -> np.ndarray:
        """The face's brightness, until the next launch."""
        return self._grey[:-_CELLS]


@cache
def _sketches() -> tuple[np.ndarray, object]:
    """The struct `Sketches`, and the arrays that it points at."""
    down, across = np.divmod(np.arange(_CELLS * (_CELLS - 1)), _CELLS)
    cells = np.flatnonzero(np.abs(across + 1j * down - _SKETCH_CENTRE) <= _SKETCH_RADIUS).astype(np.int32)
    turns = np.exp(1j * np.radians([0, *_TILTS]))[:, None, None]
    offsets = across[cells] + 1j * down[cells] - _SKETCH_CENTRE - np.array(_SHIFTS)[:, None]

    def drawn(step: complex) -> np.ndarray:
        """(sketches, cells)"""
        places = (4 * ((offsets + step) * turns + _SKETCH_CENTRE) + (1.5 + 1.5j)).reshape(-1, len(cells))
        x, y = places.real.astype(np.float32), places.imag.astype(np.float32)
        spots = [
            level * np.exp(np.maximum(-(((x - at.real) / wide) ** 2 + ((y - at.imag) / high) ** 2) / 2, -20))
            for at, wide, high, level in _SKETCH
        ]
        return np.sum(spots, axis=0)

    gradients = np.stack([drawn(1) - drawn(-1), drawn(1j) - drawn(-1j)], axis=1, dtype=np.float32)
    sketches = struct(
        "sketches",
        cells=cells.ctypes.data,
        places=len(cells),
        edges=gradients.ctypes.data,
        count=len(gradients),
        upright=len(_SHIFTS),
    )
    _native.damp_edges(gradients)
    return sketches, (cells, gradients)
