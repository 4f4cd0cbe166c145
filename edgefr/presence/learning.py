"""Learns the empty scene from frames with nobody at the gate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgefr.core.results import Face
from edgefr.presence.empty_scene import EmptyScene
from edgefr.presence.glance import Glance, Regions

_LEAST_FRAMES = 3
_FPS = 30  # faster frames count as if they came at this rate, so that a list which is pushed at once is a clip too
_LEAST_SECONDS = 0.12
_LEAST_PLAIN_SECONDS = 0.45  # a coat that brushes past the lens is plain too
_STEADY = 0.9  # the least correlation of a cell with itself in the first frame
_NOISE = 1.5  # or else the most energy by which it differs
_LEVELS = 4  # by which a steady cell's grey level may change, on top of...
_LIGHT = 0.05  # ...this share of it
_LEAST_SHARE = 0.5  # of the cells, and of those with a feature, that have to be steady
_LIT = (24, 240)  # the grey levels of a scene that is neither unlit nor burnt out, as a camera's first frames are


class SceneLearner:
    """Waits for a few frames in a row that agree. It leaves out whatever moves in them, and everyone with a face."""

    def __init__(self) -> None:
        self._first: Glance | None = None
        self._since = 0.0
        self._frames = 0
        self._empty: np.ndarray = np.empty((0, 0), bool)
        self._sharp: np.ndarray = np.empty((0, 0), bool)  # the cells whose detail is more than noise

    def forget(self) -> None:
        self._first = None

    def take(self, glance: Glance, bystanders: Sequence[Face], seconds: float) -> EmptyScene | None:
        """Takes the next frame with nobody in the capture zone. Returns the scene, once it is known."""
        nobody = np.ones(glance.level.shape, bool)
        for face in bystanders:
            nobody &= ~Regions(glance, face).figure
        if self._first is None or not self._agrees(self._first, glance, nobody):
            self._first = glance
            self._since = seconds
            self._frames = 0
            self._empty = nobody
            self._sharp = np.ones_like(nobody)
        self._frames += 1
        steady_seconds = max(seconds - self._since, (self._frames - 1) / _FPS)
        if self._frames < _LEAST_FRAMES or steady_seconds < _LEAST_SECONDS:
            return None
        scene = EmptyScene(self._first, self._empty, self._sharp)
        if not scene.is_plain:
            return scene
        lit = glance.in_room.any() and _LIT[0] < np.median(glance.level[glance.in_room]) < _LIT[1]
        return scene if lit and steady_seconds >= _LEAST_PLAIN_SECONDS else None

    def _agrees(self, first: Glance, glance: Glance, nobody: np.ndarray) -> bool:
        """Narrows the empty cells down to those that are still steady, and says whether enough are left."""
        if first.grey.shape != glance.grey.shape:
            return False
        likeness = first.compare(glance)
        unexplained = np.maximum(first.energy, likeness.energy) * (1 - np.maximum(likeness.correlation, 0) ** 2)
        sharp = likeness.correlation > _STEADY
        same_light = np.abs(glance.level - first.level) < _LEVELS + _LIGHT * first.level
        self._empty &= nobody & same_light & (sharp | (unexplained < _NOISE))
        self._sharp &= sharp
        features = first.in_room & (first.energy > _NOISE)
        steady_features = np.count_nonzero(features & self._empty) >= _LEAST_SHARE * np.count_nonzero(features)
        return bool(steady_features and self._empty.mean() >= _LEAST_SHARE)
