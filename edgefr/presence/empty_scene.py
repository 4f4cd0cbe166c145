"""What a gate's camera sees with nobody at it, and whether that is still to be seen around a traveller."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgefr import _native
from edgefr.core.results import Face
from edgefr.presence.glance import FEATURE_ENERGY, NO_SHIFT, SAME, Glance, Regions, Shift, share_of
from edgefr.presence.sighting import Sighting

_KNOCK = 4  # pixels of a glance by which the camera may have been knocked: 2.5% of its width
_FADED = 3  # the factor by which haze or a change of focus may lower a feature's contrast
_SHADE = 1.25  # the factor by which a plain cell may be lighter or darker than the rest of the scene says
_BLANK = 128  # the grey level of what is left out of the picture
# The whole scene.
_LEAST_FOUND = 10  # cells
_LEAST_SHARE = 0.25  # of the features that are looked for. A crowd hides the others
# One side of the traveller.
_LEAST_NEAR = 5  # cells that are found
_LEAST_NEAR_SHARE = 0.3  # of its features
_OPEN_SHARE = 0.35  # of its cells within reach, that are as they were. A quarter are the next side's too
_OPEN_CLOSE_SHARE = 0.2  # and of those next to the head
# A scene with too few features to prove anything.
_LEAST_PLAIN = 50  # cells that the traveller leaves in view
_LEAST_PLAIN_SHARE = 0.6  # of those, that are as they were
# The traveller.
_MOST_THROUGH_HEAD = 8  # features that are found where the head is, by chance
_LEAST_NEW_SHOULDERS = 0.3  # of their cells, that are not as they were


class Finding(NamedTuple):
    sighting: Sighting
    # If the scene was found:
    shift: Shift | None = None  # by a knock
    covered: np.ndarray | None = None  # unless it shows beside the head on two sides, the cells that hide it
    has_traveller: bool = False  # whether the traveller seems to be a part of it


class EmptyScene:
    """It never changes, so nobody can teach it another room.

    Attributes:
        picture: The scene in grey, with everyone who was seen in it left out.
        is_plain: Whether it has too few features to prove anything, even with nobody before it.
    """

    def __init__(self, glance: Glance, empty: np.ndarray, sharp: np.ndarray) -> None:
        """`empty` are the cells that show nobody, and no other pixel is kept. Only `sharp` ones can be features."""
        self.picture = np.where(_pixels_of(empty, glance.grey.shape), glance.grey, _BLANK).astype(np.uint8)
        self._glance = Glance(self.picture, glance.scale)
        whole = np.isclose(self._glance.energy, glance.energy, rtol=0.05, atol=0.02)  # and not beside a blank
        usable = glance.in_room & empty & whole
        self._features = usable & sharp & (glance.energy > FEATURE_ENERGY)
        self._plain = usable & (glance.energy < 2 * FEATURE_ENERGY)
        self._known = self._features | self._plain
        self.is_plain = not _is_enough(self._features, self._features)

    def find(self, glance: Glance, face: Face, last_shift: Shift | None) -> Finding:
        """Looks for the scene around `face`: where it last was, or else wherever a knock may have put it."""
        if glance.grey.shape != self.picture.shape:
            return Finding(Sighting.SCENE_HIDDEN)
        regions = Regions(glance, face)
        wanted = self._features & ~regions.figure
        shift = self._glance.find_shift(glance, wanted, last_shift or NO_SHIFT, 0 if last_shift else _KNOCK)
        if max(map(abs, shift)) > _KNOCK + 0.5:
            shift = NO_SHIFT
        same, unchanged = self._compare(glance, shift, regions)
        if self._proves(same & wanted, wanted, unchanged, regions):
            covered = None if self._is_open(unchanged, regions) else regions.surroundings & self._known & ~unchanged
            return Finding(Sighting.SCENE, shift, covered, not self._is_newcomer(same, unchanged, regions))
        if self._proves(wanted, wanted, self._known, regions):
            return Finding(Sighting.SCENE_HIDDEN)
        # Even the very scene would prove nothing around this face. But another can still be told from it.
        in_view = self._known & ~regions.figure
        as_it_was = np.count_nonzero(in_view) >= _LEAST_PLAIN and share_of(unchanged, in_view) >= _LEAST_PLAIN_SHARE
        features_kept = 2 * np.count_nonzero(same & wanted) + _LEAST_NEAR >= np.count_nonzero(wanted)
        return Finding(Sighting.TOO_PLAIN, shift) if as_it_was and features_kept else Finding(Sighting.SCENE_HIDDEN)

    def _compare(self, glance: Glance, shift: Shift, regions: Regions) -> tuple[np.ndarray, np.ndarray]:
        """Returns the features that are the same, and those together with the plain cells that no new edge crosses."""
        correlation, energy = self._glance.compare(glance, shift)
        alike = self._features & (correlation > SAME)
        gains = (glance.level + 1) / (self._glance.level + 1)
        lit_alike = alike if np.count_nonzero(alike) >= _LEAST_FOUND else self._known & ~regions.figure
        usual_gains = np.sort(gains[lit_alike])
        gain = usual_gains[len(usual_gains) // 2] if len(usual_gains) else 1
        same = alike & (energy > self._glance.energy * (gain / _FADED) ** 2)
        no_edge = energy < 3 * FEATURE_ENERGY * max(gain, 1) ** 2
        return same, same | self._plain & no_edge & (gains < gain * _SHADE) & (gains > gain / _SHADE)

    def _proves(self, found: np.ndarray, wanted: np.ndarray, unchanged: np.ndarray, regions: Regions) -> bool:
        """Whether enough is `found`, and some of it within reach on either side of the face, or above it.

        Past a plain wall it may be further out, if only `unchanged` cells lie between. A carrier's edge is not.
        """
        if not _is_enough(found, wanted):
            return False
        for side in regions.sides:
            in_sight = np.logical_and.accumulate(side.lines(unchanged) | side.near, axis=1)
            count = np.count_nonzero(side.lines(found) & in_sight)
            if count >= max(_LEAST_NEAR, _LEAST_NEAR_SHARE * np.count_nonzero(side.lines(wanted) & in_sight)):
                return True
        return False

    def _is_open(self, unchanged: np.ndarray, regions: Regions) -> bool:
        """Whether the scene shows right beside the head on two sides. A picture's backdrop would hide it."""
        open_sides = 0
        for side in regions.sides:
            shows, known = side.lines(unchanged), side.lines(self._known)
            shows_near = share_of(shows, known & side.near) >= _OPEN_SHARE
            open_sides += shows_near and share_of(shows, known & side.close) >= _OPEN_CLOSE_SHARE
        return open_sides >= 2

    def _is_newcomer(self, same: np.ndarray, unchanged: np.ndarray, regions: Regions) -> bool:
        """A mounted photo whose face was covered or unlit at first has been learnt as the scene, with its outline."""
        new_shoulders = share_of(unchanged, self._known & regions.shoulders) <= 1 - _LEAST_NEW_SHOULDERS
        return new_shoulders and bool(np.count_nonzero(same & regions.head) <= _MOST_THROUGH_HEAD)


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
