"""Whether a face has moved against surroundings that stayed still. A photo takes its backdrop with it."""

from __future__ import annotations

import numpy as np

from edgefr.presence.glance import FEATURE_ENERGY, NO_SHIFT, SAME, Glance, Regions, Seen, Shift, share_of
from edgefr.presence.sighting import Sighting

_KEPT_FRAMES = 32
_KEPT_SECONDS = 1.0  # a fast camera's frames are thinned out, so that they reach back this far
_CLEAR_MOVE = 1.5  # in a glance's pixels
_CROWD_FRAMES = 6  # in which a crowd is seen to move
_CROWD_ENERGY = 2  # of the cells in which it is, far above any noise
_LEAST_MISFIT = 0.05  # the energy by which a still cell may differ from itself, through noise and compression
_STILL_RATIO = 10  # a still cell differs this many times more from where the face would have taken it than from itself
_CARRIED_RATIO = 2  # and the other way round, for a cell that went with the face
_FAINT = 0.012  # detail under this share of a cell's grey level may be dust or a reflection on the camera's glass
_LEAST_STILL = 14  # cells
_LEAST_SEEN_BY_PAD = 4  # of those, so that any carrier has an edge in its view
_LEAST_CARRIED = 4  # cells of the face
_LEAST_STAYED = 0.4  # of the still cells, in a third frame. Someone may have hidden the others
_LEAST_ENCLOSURE = 1.5 / _STILL_RATIO  # well over the most by which a still cell changes


class MovementSeeker:
    """Keeps one run's latest frames, and compares each new one with them."""

    def __init__(self) -> None:
        self._kept: list[Seen] = []

    def keep(self, seen: Seen) -> None:
        self._kept.append(seen)
        if len(self._kept) > _KEPT_FRAMES:
            reaches_back = seen.seconds - self._kept[0].seconds > _KEPT_SECONDS
            self._kept = self._kept[1:] if reaches_back else self._kept[::2]

    def is_crowd(self, seen: Seen, cells: np.ndarray) -> bool:
        """Whether what these cells show moves by itself. A picture's backdrop goes with its face."""
        earlier = next(
            (other for other in self._kept[-_CROWD_FRAMES:] if other.glance.is_comparable(seen.glance)), None
        )
        if earlier is None:
            return False
        shift = _face_shift(seen, earlier, Regions(seen.glance, seen.face).face)
        features = cells & (seen.glance.energy > _CROWD_ENERGY)
        own_way = seen.glance.compare(earlier.glance, shift).correlation < SAME
        return bool(np.count_nonzero(features) >= _LEAST_STILL) and share_of(own_way, features) >= 0.5

    def sight(self, seen: Seen) -> Sighting:
        alike = [other for other in self._kept if other.glance.is_comparable(seen.glance)]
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
    features = glance.energy > np.maximum(FEATURE_ENERGY, (_FAINT * glance.level) ** 2)
    surroundings = regions.surroundings & glance.in_room & features
    if np.count_nonzero(surroundings) < _LEAST_STILL:
        return Sighting.TOO_PLAIN
    shift = _face_shift(earlier, later, face)
    in_place = _misfit(glance, later.glance, NO_SHIFT)
    with_face = _misfit(glance, later.glance, shift)
    still = _fits(in_place, glance, with_face / _STILL_RATIO)
    carried = _fits(with_face, glance, in_place / _CARRIED_RATIO)
    if np.count_nonzero(carried & face) < _LEAST_CARRIED + np.count_nonzero(still & face):
        return Sighting.NOTHING_YET
    still &= surroundings
    count = int(np.count_nonzero(still))
    # Hair and hats go with the face too, but a photo's backdrop outnumbers them.
    if count < max(_LEAST_STILL, int(np.count_nonzero(carried & surroundings))):
        return Sighting.NOTHING_YET
    if np.count_nonzero(still & regions.seen_by_pad) < _LEAST_SEEN_BY_PAD:
        return Sighting.NOTHING_YET
    stayed = still & _fits(_misfit(glance, other.glance, NO_SHIFT), glance, with_face / _STILL_RATIO)
    if np.count_nonzero(stayed) < _LEAST_STAYED * count:
        return Sighting.NOTHING_YET
    is_enclosed = glance.enclosure(still, earlier.centre, shift) >= _LEAST_ENCLOSURE
    return Sighting.MOVEMENT if is_enclosed else Sighting.NOTHING_YET


def _face_shift(start: Seen, end: Seen, face: np.ndarray) -> Shift:
    """How far the cells `face` of one frame lie from there in another. The detector's boxes are too unsteady to say."""
    detected = end.centre - start.centre
    return start.glance.find_shift(end.glance, face, (detected.real, detected.imag), radius=1)


def _misfit(earlier: Glance, later: Glance, shift: Shift) -> np.ndarray:
    """The energy of each cell that is not found at `shift` from it, whatever the change of light."""
    return earlier.energy * earlier.compare(later, shift).unexplained


def _fits(misfit: np.ndarray, glance: Glance, limit: np.ndarray) -> np.ndarray:
    return (misfit < (1 - SAME**2) * glance.energy) & (misfit + _LEAST_MISFIT < limit)
