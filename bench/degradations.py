"""Ways in which a portrait gets poor, each at strengths from harmless to ruinous. Lengths are in face widths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from edgefr.core.results import Face

Degrade = Callable[[np.ndarray, Face, Any], np.ndarray]


def _levels(values: np.ndarray) -> np.ndarray:
    return values.round().clip(0, 255).astype(np.uint8)


def defocus(photo: np.ndarray, face: Face, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(photo, (0, 0), sigma * face.box[2])


def motion(photo: np.ndarray, face: Face, stroke: tuple[float, int]) -> np.ndarray:
    """`stroke` is a length and an angle in degrees."""
    length = int(stroke[0] * face.box[2]) | 1
    line = np.zeros((length, length), np.float32)
    line[length // 2] = 1
    kernel = cv2.warpAffine(line, cv2.getRotationMatrix2D((length // 2, length // 2), stroke[1], 1), line.shape)
    return cv2.filter2D(photo, -1, kernel / kernel.sum())


def noisy_defocus(photo: np.ndarray, face: Face, sigma: float) -> np.ndarray:
    """A sensor's noise makes a blurred picture look sharp to a measure of fine detail."""
    return noise(defocus(photo, face, sigma), face, 5)


def noise(photo: np.ndarray, face: Face, deviation: float) -> np.ndarray:
    random = np.random.default_rng(int(photo.sum()))
    return _levels(photo + deviation * random.standard_normal(photo.shape, np.float32))


def grain(photo: np.ndarray, face: Face, deviation: float) -> np.ndarray:
    """Noise on a face so small that cropping does not average it away."""
    return noise(shrink(photo, face, 90), face, deviation)


def exposure(photo: np.ndarray, face: Face, gain: float) -> np.ndarray:
    return _levels(photo * np.float32(gain))


def dim_light(photo: np.ndarray, face: Face, gain: float) -> np.ndarray:
    return noise(photo * np.float32(gain) + 4, face, 3)


def haze(photo: np.ndarray, face: Face, contrast: float) -> np.ndarray:
    return _levels(photo * np.float32(contrast) + 230 * (1 - contrast))


def shrink(photo: np.ndarray, face: Face, pixels: int) -> np.ndarray:
    """Leaves the face `pixels` wide."""
    return cv2.resize(photo, None, fx=pixels / face.box[2], fy=pixels / face.box[2], interpolation=cv2.INTER_AREA)


def pixelate(photo: np.ndarray, face: Face, pixels: int) -> np.ndarray:
    return cv2.resize(shrink(photo, face, pixels), photo.shape[1::-1], interpolation=cv2.INTER_NEAREST)


def compress(photo: np.ndarray, face: Face, quality: int) -> np.ndarray:
    data = cv2.imencode(".jpg", shrink(photo, face, 90), (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))


def photocopy(photo: np.ndarray, face: Face, toner: tuple[float, float]) -> np.ndarray:
    """`toner` is the level that turns black, as a share of the face's median, and the gain in contrast about it."""
    grey = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY)
    level = toner[0] * float(np.median(cv2.getRectSubPix(grey, (int(face.box[2] / 2),) * 2, face.centre)))
    return cv2.cvtColor(_levels(128 + toner[1] * (grey - level)), cv2.COLOR_GRAY2BGR)


def _on_face(face: Face, points: Sequence[complex] | np.ndarray) -> np.ndarray:
    """Pixels of points given from between the eyes, in eye distances: the real part runs across, the other down."""
    left, right = (complex(*point) for point in face.landmarks[:2])
    placed = (left + right) / 2 + np.asarray(points) * (right - left)
    return np.stack([placed.real, placed.imag], 1).round().astype(np.int32)


def sunglasses(photo: np.ndarray, face: Face, lenses: tuple[float, float]) -> np.ndarray:
    """`lenses` is their height in eye distances, and their opacity."""
    covered, angles = photo.copy(), np.linspace(0, 2 * np.pi, 40)
    for centre in (-0.52, 0.52):
        outline = centre + 0.45 * np.cos(angles) + 0.5j * lenses[0] * np.sin(angles)
        cv2.fillPoly(covered, [_on_face(face, outline)], (15, 15, 15))
    cv2.fillPoly(covered, [_on_face(face, [-0.1 - 0.1j, 0.1 - 0.1j, 0.1, -0.1])], (15, 15, 15))
    return cv2.addWeighted(covered, lenses[1], photo, 1 - lenses[1], 0)


def mask(photo: np.ndarray, face: Face, cloth: tuple[float, tuple[int, int, int], float]) -> np.ndarray:
    """`cloth` is how far under the eyes it starts, in eye distances, its colour, and the depth of its pleats."""
    top, colour, pleats = cloth
    outline = [-1.05 + (top + 0.15) * 1j, top * 1j, 1.05 + (top + 0.15) * 1j, 0.9 + 1.4j, 0.4 + 1.9j, -0.4 + 1.9j]
    inside = cv2.fillPoly(np.zeros(photo.shape[:2], np.uint8), [_on_face(face, [*outline, -0.9 + 1.4j])], (1,))
    shade = 1 + pleats * np.sin(50 * np.arange(len(photo)) / face.box[2])[:, None, None]
    return np.where(inside[..., None], _levels(shade * colour), photo)


_BLUE, _WHITE, _BLACK, _TAN = (225, 195, 150), (235, 235, 235), (25, 25, 25), (130, 150, 195)

DEGRADATIONS: dict[str, tuple[Degrade, Sequence[Any]]] = {
    "defocus": (defocus, (0.012, 0.018, 0.024, 0.032, 0.05)),
    "motion": (motion, ((0.05, 0), (0.08, 0), (0.14, 0), (0.22, 0))),
    "upright motion": (motion, ((0.05, 90), (0.08, 90), (0.14, 90))),
    "rising motion": (motion, ((0.12, 45), (0.2, 45))),
    "falling motion": (motion, ((0.12, 135), (0.2, 135))),
    "slanted motion": (motion, ((0.1, 20), (0.1, 110))),
    "noisy defocus": (noisy_defocus, (0.022, 0.035)),
    "grain": (grain, (20, 32, 45)),
    "over-exposure": (exposure, (1.4, 1.7, 2.1, 2.7, 4)),
    "under-exposure": (exposure, (0.3, 0.15, 0.08)),
    "dim light": (dim_light, (0.3, 0.2, 0.12)),
    "haze": (haze, (0.4, 0.25, 0.12)),
    "shrunk": (shrink, (40, 28, 20, 14)),
    "pixelated": (pixelate, (24, 16)),
    "JPEG": (compress, (12, 5)),
    "photocopy": (photocopy, ((0.8, 2), (0.8, 4), (0.65, 255), (0.85, 255))),
    "sunglasses": (sunglasses, ((0.45, 1), (0.7, 1), (0.7, 0.8), (0.7, 0.55))),
    "mask": (mask, ((0.3, _BLUE, 0), (0.3, _WHITE, 0.08), (0.3, _BLACK, 0), (0.45, _TAN, 0.08), (0.8, _BLUE, 0.08))),
}
