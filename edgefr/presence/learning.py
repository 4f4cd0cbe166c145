"""Learns the empty scene from frames with nobody at the gate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgefr.core.results import Face
from edgefr.presence.empty_scene import EmptyScene
from edgefr.presence.glance import SAME, Glance, Regions

_LEAST_FRAMES = 3
_FPS = 30  # faster frames count as if they came at this rate, so that a list which is pushed at once is a clip too
_LEAST_SECONDS = 0.12
_LEAST_PLAIN_SECONDS = 0.45  # a coat that brushes past the lens is plain too
_NOISE = 2.5  # a cell that correlates with nothing is steady too, if it differs by less than this energy
_FLICKER = 1.3  # the factor by which the whole frame's light may change
_LEVELS = 4  # by which a steady cell's grey level may change, on top of...
_LIGHT = 0.05  # ...this share of it
_LEAST_SHARE = 0.5  # of the cells, and of those with a feature, that have to be steady
_LIT = (24, 240)  # the grey levels of a scene that is neither unlit nor burnt out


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
        return scene if not _is_blank(glance) and steady_seconds >= _LEAST_PLAIN_SECONDS else None

    def _agrees(self, first: Glance, glance: Glance, nobody: np.ndarray) -> bool:
        """Narrows the empty cells down to those that are still steady, and says whether enough are left."""
        if first.grey.shape != glance.grey.shape:
            return False
        likeness = first.compare(glance)
        unexplained = np.maximum(first.energy, likeness.energy) * likeness.unexplained
        sharp = likeness.correlation > SAME
        gain = np.clip(np.median((glance.level + 1) / (first.level + 1)), 1 / _FLICKER, _FLICKER)
        same_light = np.abs(glance.level / gain - first.level) < _LEVELS + _LIGHT * first.level
        self._empty &= nobody & same_light & (sharp | (unexplained < _NOISE))
        self._sharp &= sharp
        features = first.in_room & (first.energy > _NOISE)
        steady_features = np.count_nonzero(features & self._empty) >= _LEAST_SHARE * np.count_nonzero(features)
        return bool(steady_features and self._empty.mean() >= _LEAST_SHARE)


def _is_blank(glance: Glance) -> bool:
    """Whether it is one flat colour, unlit or burnt out, as a camera's first frames are."""
    levels = glance.level[glance.in_room]
    return not (len(levels) and np.ptp(levels) > 0 and _LIT[0] < np.median(levels) < _LIT[1])
