"""Faces of nobody, made from a few real ones. A teacher can label them, so a student sees far more identities."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from edgefr_export import augment
from edgefr_export.embedder.crops import Crops

SIZE = 112
_CANDIDATES = 12  # the partner is the most alike of these in pose and light
_PARTS = (  # ellipses: centre and half axes
    ((56, 48), (40, 15)),  # the eyes and brows
    ((56, 68), (14, 16)),  # the nose
    ((56, 94), (26, 16)),  # the mouth
    ((56, 72), (30, 36)),  # all of these
    ((56, 112), (90, 50)),  # the lower half
    ((56, 0), (90, 42)),  # the forehead and hair
)


@functools.cache
def _part(index: int) -> np.ndarray:
    mask = cv2.ellipse(np.zeros((SIZE, SIZE), np.float32), *_PARTS[index], 0, 0, 360, (1,), -1)
    return cv2.GaussianBlur(mask, (0, 0), 4)


@functools.cache
def _places() -> np.ndarray:
    return np.dstack(np.meshgrid(np.arange(SIZE), np.arange(SIZE))).astype(np.float32)


def _outline(crop: np.ndarray) -> np.ndarray:
    small = cv2.resize(crop[32:, 16:96], (10, 10), interpolation=cv2.INTER_AREA).mean(-1)
    return ((small - small.mean()) / (small.std() + 1)).astype(np.float32)


def _share(random: Generator) -> np.ndarray:
    """How much of the second face shows at each pixel."""
    kind = random.random()
    if kind < 0.35:
        return np.full((SIZE, SIZE), random.uniform(0.3, 0.6), np.float32)
    if kind < 0.85:
        return np.maximum(*(_part(index) for index in random.integers(len(_PARTS), size=2)))
    return (0.5 + augment.smooth_field((SIZE, SIZE), random, 4)[..., 0]).clip(0, 1)


def _mixed(first: np.ndarray, second: np.ndarray, random: Generator) -> np.ndarray:
    """The second face takes on the first one's colours, so that no seam shows."""
    (mean, spread), (other_mean, other_spread) = (cv2.meanStdDev(face[36:100, 28:84]) for face in (first, second))
    gain = (spread.mean() + 4) / (other_spread.mean() + 4)
    second, share = augment.recolour(second, gain, (mean - gain * other_mean)[:, 0]), _share(random)
    return cv2.blendLinear(first, second, 1 - share, share)


def _reshaped(face: np.ndarray, random: Generator) -> np.ndarray:
    """Other proportions. Left and right move alike, as they do between real faces."""
    across, down = random.normal(0, random.uniform(1, 3), (2, 6, 6)).astype(np.float32)
    coarse = np.dstack([across - across[:, ::-1], down + down[:, ::-1]]) * np.float32(0.7)
    shifts = cv2.resize(coarse, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)
    return cv2.remap(face, _places() + shifts, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


class Composites:
    def __init__(self, crops: Crops, numbers: Sequence[int]) -> None:
        self._crops, self._numbers = crops, numbers
        self._outlines = np.array([_outline(crops[number]) for number in numbers])

    def _face(self, index: int, mirrored: bool) -> np.ndarray:
        face = self._crops[self._numbers[index]]
        return cv2.flip(face, 1) if mirrored else face

    def draw(self, random: Generator) -> np.ndarray:
        """A real face, a blend of two or three, or one with another's parts; often reshaped."""
        first = int(random.integers(len(self._numbers)))
        face = self._face(first, False)
        for _ in range(int(np.searchsorted((0.25, 0.8), random.random()))):
            others = random.integers(len(self._numbers), size=_CANDIDATES)
            outlines = self._outlines[others]
            likeness = np.concatenate([outlines, outlines[..., ::-1]]).reshape(2 * _CANDIDATES, -1)
            mirrored, best = divmod(int((likeness @ self._outlines[first].ravel()).argmax()), _CANDIDATES)
            face = _mixed(face, self._face(others[best], bool(mirrored)), random)
        return _reshaped(face, random) if random.random() < 0.6 else face


def seen_again(face: np.ndarray, random: Generator) -> np.ndarray:
    """The same face with other landmarks, under other light, through another camera."""
    matrix = cv2.getRotationMatrix2D((55.5, 70), random.normal(0, 2.5), np.exp(random.normal(0, 0.03)))
    matrix[:, 2] = matrix[:, 2] + random.normal(0, 1.2, 2)
    face = cv2.warpAffine(face, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)
    if random.random() < 0.3:  # a webcam exposes for the room, which leaves a face dark or burnt out
        level = random.choice([random.uniform(35, 100), random.uniform(190, 290)])
        gain = np.clip(level / face[36:100, 28:84].mean(), 0.2, 3) * np.exp(random.normal(0, 0.04, 3))
        face = augment.recolour(face, gain, saturation=random.uniform(0.4, 1.1))
    if random.random() < 0.4:
        light = np.exp(0.2 * augment.smooth_field(face.shape, random, 3))
        face = cv2.multiply(face, cv2.merge([light] * 3), dtype=cv2.CV_8U)
    return augment.through_camera(face, random) if random.random() < 0.7 else face
