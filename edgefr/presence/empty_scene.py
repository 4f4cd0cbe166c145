"""What a gate's camera sees with nobody at it, and whether that is still to be seen around a traveller."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgefr import _native
from edgefr.core.results import Face
from edgefr.presence.glance import FEATURE_ENERGY, NO_SHIFT, Glance, Regions, Shift
from edgefr.presence.sighting import Sighting

_SAME = 0.8  # the least correlation of a cell with the scene's
_KNOCK = 4  # pixels of a glance by which the camera may have been knocked: 2.5% of its width
_LEAST_FEATURES = 20  # cells beside the middle, where travellers stand. With fewer the scene is plain
_LEAST_FOUND = 10  # cells
_LEAST_SHARE = 0.25  # of the features that are looked for. A crowd hides the others
_LEAST_NEAR = 5  # cells that are found on one side of the traveller
_LEAST_NEAR_SHARE = 0.3  # of that side's features
_SHADE = 1.25  # the factor by which a plain cell may be lighter or darker than the rest of the scene says
_LEAST_PLAIN = 50  # cells of a plain scene that the traveller leaves in view
_LEAST_PLAIN_SHARE = 0.6  # of those, that have to be as they were
_BLANK = 128  # the grey level of what is left out of the picture


class Finding(NamedTuple):
    sighting: Sighting  # NOTHING_YET if the scene is there, but shows the traveller too
    shift: Shift | None = None  # of the scene, by a knock, if it was found at all


class EmptyScene:
    """It never changes, so nobody can teach it another room.

    Attributes:
        picture: The scene in grey, with everyone who was seen in it left out.
        is_plain: Whether a traveller may hide all its features. It then proves nothing, but can be seen to be hidden.
    """

    def __init__(self, glance: Glance, empty: np.ndarray, sharp: np.ndarray) -> None:
        """`empty` are the cells that show nobody, and no other pixel is kept. Only `sharp` ones can be features."""
        self.picture = np.where(_pixels_of(empty, glance.grey.shape), glance.grey, _BLANK).astype(np.uint8)
        self._glance = Glance(self.picture, glance.scale)
        whole = np.isclose(self._glance.energy, glance.energy, rtol=0.05, atol=0.02)  # and not beside a blank
        known = glance.in_room & empty & whole
        self._features = known & sharp & (glance.energy > FEATURE_ENERGY)
        self._plain = known & (glance.energy < 2 * FEATURE_ENERGY)
        columns = self._features.shape[1]
        beside_middle = np.abs(np.arange(columns) - columns / 2) > 0.2 * columns
        self.is_plain = np.count_nonzero(self._features & beside_middle) < _LEAST_FEATURES

    def find(self, glance: Glance, face: Face, last_shift: Shift | None) -> Finding:
        """Looks for the scene around `face`: where it last was, or else wherever a knock may have put it."""
        if glance.grey.shape != self.picture.shape:
            return Finding(Sighting.SCENE_HIDDEN)
        regions = Regions(glance, face)
        wanted = self._features & ~regions.figure
        if self.is_plain and np.count_nonzero(wanted) < _LEAST_FEATURES:
            return Finding(Sighting.TOO_PLAIN if self._is_as_plain(glance, regions) else Sighting.SCENE_HIDDEN)
        shift = self._glance.find_shift(glance, wanted, last_shift or NO_SHIFT, 0 if last_shift else _KNOCK)
        likeness = self._glance.compare(glance, shift)
        same = self._features & (likeness.correlation > _SAME)
        found = same & wanted
        if max(map(abs, shift)) > _KNOCK + 0.5 or not _is_enough(found, wanted):
            return Finding(Sighting.SCENE_HIDDEN)
        clear = found | self._still_plain(glance, likeness.energy, lit_as=found)
        if not self._reaches_traveller(found, clear, regions):
            return Finding(Sighting.SCENE_HIDDEN, shift)
        # A mounted photo whose face was covered or unlit at first has been learnt as the scene.
        body = self._features & (regions.face | regions.chest)
        shows_traveller = np.count_nonzero(same & body) >= max(_LEAST_NEAR, np.count_nonzero(body) / 2)
        return Finding(Sighting.NOTHING_YET if shows_traveller else Sighting.SCENE, shift)

    def _still_plain(self, glance: Glance, energy: np.ndarray, lit_as: np.ndarray) -> np.ndarray:
        """The plain cells that no new edge crosses, and whose light has changed as that of the cells `lit_as` has."""
        gains = (glance.level + 1) / (self._glance.level + 1)
        usual_gains = np.sort(gains[lit_as])
        gain = usual_gains[len(usual_gains) // 2]
        no_edge = energy < 3 * FEATURE_ENERGY * max(gain, 1) ** 2
        return self._plain & no_edge & (gains < gain * _SHADE) & (gains > gain / _SHADE)

    def _is_as_plain(self, glance: Glance, regions: Regions) -> bool:
        wanted = self._plain & ~regions.figure
        if np.count_nonzero(wanted) < _LEAST_PLAIN:
            return False
        plain = self._still_plain(glance, glance.energy, lit_as=wanted) & wanted
        return bool(np.count_nonzero(plain) >= _LEAST_PLAIN_SHARE * np.count_nonzero(wanted))

    def _reaches_traveller(self, found: np.ndarray, clear: np.ndarray, regions: Regions) -> bool:
        """Whether the scene is found within reach on either side of the face, or above it.

        Past a plain wall it may be found further out, if only `clear` cells lie between. A carrier's edge is not.
        """
        for side in regions.sides():
            in_sight = np.logical_and.accumulate(side.lines(clear) | side.near, axis=1)
            count = np.count_nonzero(side.lines(found) & in_sight)
            if count >= max(_LEAST_NEAR, _LEAST_NEAR_SHARE * np.count_nonzero(side.lines(self._features) & in_sight)):
                return True
        return False


def _is_enough(found: np.ndarray, wanted: np.ndarray) -> bool:
    """Whether so many features, in so many places, are no coincidence. One long edge can be."""
    enough = np.count_nonzero(found) >= max(_LEAST_FOUND, _LEAST_SHARE * np.count_nonzero(wanted))
    return bool(enough) and all(np.count_nonzero(found.any(axis=axis)) > 3 for axis in (0, 1))


def _pixels_of(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels that lie in none but the chosen cells."""
    stride = _native.cell_stride
    padded = np.pad(cells, 1, mode="edge")
    blocks = padded[1:, 1:] & padded[1:, :-1] & padded[:-1, 1:] & padded[:-1, :-1]
    pixels = blocks.repeat(stride, axis=0).repeat(stride, axis=1)
    return np.pad(pixels, [(0, side - covered) for side, covered in zip(shape, pixels.shape, strict=True)], mode="edge")
