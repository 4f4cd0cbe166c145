"""Whether a face has moved against surroundings that stayed still. A photo takes its backdrop with it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgefr.core.results import Face
from edgefr.presence.glance import FEATURE_ENERGY, NO_SHIFT, Glance, Regions, Shift
from edgefr.presence.sighting import Sighting

_KEPT_FRAMES = 32
_KEPT_SECONDS = 1.0  # a fast camera's frames are thinned out, so that they reach back this far
_CLEAR_MOVE = 1.5  # in a glance's pixels
_NOISE = 0.05  # the energy by which a still cell may differ from itself, through noise and compression
_STILL_RATIO = 10  # a still cell differs this many times more from where the face would have taken it than from itself
_CARRIED_RATIO = 2  # and the other way round, for a cell that went with the face
_MOST_MISFIT = 0.36  # of a cell's energy, where it is said to be: a correlation of 0.8
_LEAST_STILL = 14  # cells
_LEAST_CARRIED = 4  # cells of the face
_LEAST_STAYED = 0.4  # of the still cells, in a third frame. Someone may have hidden the others
_LEAST_ENCLOSURE = 0.25


class Seen(NamedTuple):
    """A traveller in one frame."""

    seconds: float
    glance: Glance
    face: Face

    @property
    def centre(self) -> complex:
        """Of the detector's box, in the glance's pixels."""
        return self.glance.scale * complex(*self.face.centre)


class MovementSeeker:
    """Keeps one run's latest frames, and compares each new one with them."""

    def __init__(self) -> None:
        self._kept: list[Seen] = []

    def sight(self, seen: Seen) -> Sighting:
        alike = [other for other in self._kept if other.glance.is_comparable(seen.glance)]
        self._kept.append(seen)
        if len(self._kept) > _KEPT_FRAMES:
            reaches_back = seen.seconds - self._kept[0].seconds > _KEPT_SECONDS
            self._kept = self._kept[1:] if reaches_back else self._kept[::2]
        if len(alike) < 2:
            return Sighting.NOTHING_YET
        # The latest frame in which the face was clearly elsewhere, or else the oldest. Then one far from both.
        centre, count = seen.centre, len(alike)
        earlier = next((index for index in range(count)[::-1] if abs(alike[index].centre - centre) >= _CLEAR_MOVE), 0)
        other = 0 if 2 * earlier >= count else (earlier + count) // 2
        return _sight_movement(alike[earlier], seen, alike[other])


def _sight_movement(earlier: Seen, later: Seen, other: Seen) -> Sighting:
    """Asks of each cell whether it has stayed in its place, or has gone with the face. Most can say neither.

    Parts of a waved photo come back to their places by chance. So the `other` frame has to agree.
    """
    glance = earlier.glance
    regions = Regions(glance, earlier.face)
    face = regions.face
    surroundings = regions.surroundings & glance.in_room & (glance.energy > FEATURE_ENERGY)
    if not _encloses(surroundings, regions):
        return Sighting.TOO_PLAIN
    detected = later.centre - earlier.centre
    shift = glance.find_shift(later.glance, face, (detected.real, detected.imag), radius=1)
    in_place = _misfit(glance, later.glance, NO_SHIFT)
    with_face = _misfit(glance, later.glance, shift)
    still = _fits(in_place, glance, with_face / _STILL_RATIO)
    carried = _fits(with_face, glance, in_place / _CARRIED_RATIO)
    if np.count_nonzero(carried & face) < _LEAST_CARRIED + np.count_nonzero(still & face):
        return Sighting.NOTHING_YET
    still &= surroundings
    count = np.count_nonzero(still)
    # Hair and hats go with the face too, but a photo's backdrop outnumbers them.
    if np.count_nonzero(carried & surroundings) > count or not _encloses(still, regions):
        return Sighting.NOTHING_YET
    stayed = still & _fits(_misfit(glance, other.glance, NO_SHIFT), glance, with_face / _STILL_RATIO)
    return Sighting.MOVEMENT if np.count_nonzero(stayed) >= _LEAST_STAYED * count else Sighting.NOTHING_YET


def _misfit(earlier: Glance, later: Glance, shift: Shift) -> np.ndarray:
    """The energy of each cell that is not found at `shift` from it, whatever the change of light."""
    return earlier.energy * (1 - np.maximum(earlier.compare(later, shift).correlation, 0) ** 2)


def _fits(misfit: np.ndarray, glance: Glance, limit: np.ndarray) -> np.ndarray:
    return (misfit < _MOST_MISFIT * glance.energy) & (misfit + _NOISE < limit)


def _encloses(cells: np.ndarray, regions: Regions) -> bool:
    """Whether a flat picture could not move its face and leave all of `cells` in their places.

    It could if they lay near one line that misses the face, by turning about that line. So take the linear movement
    that is 1 at the face and least at the cells. Its mean square there, the enclosure, is 1 / (1 + d²), where d is
    Mahalanobis's distance from the cells to the face.
    """
    rows, columns = np.nonzero(cells)
    if len(rows) < _LEAST_STILL:
        return False
    places = np.array([regions.across[columns], regions.down[rows, 0], np.ones(len(rows))])
    (xx, xy, x), (_, yy, y), _ = (places @ places.T / len(rows)).tolist()
    determinant = xx * yy - xy * xy
    return determinant > 1e-9 and 1 - (x * x * yy - 2 * x * y * xy + y * y * xx) / determinant >= _LEAST_ENCLOSURE
