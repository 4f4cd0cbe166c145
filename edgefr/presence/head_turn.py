"""Whether a head has turned. A nose stands out of the face, and so moves against the eyes and mouth."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from edgefr.core.results import Face
from edgefr.presence.glance import FEATURE_ENERGY, NO_SHIFT, SAME, Glance, Regions, Seen, share_of

_LEAST_TURN = 0.22  # in eye distances: about 25°. Prints that are turned and bent reach 0.13
_KEPT_SECONDS = 3.0  # that a turn may take
_KEPT_FRAMES = 400  # the same, for a source whose clock stands still
_LASTS = 8  # frames that a turn is proof for, once it has been seen
_SWAY = 5  # pixels of a glance by which the camera or the shoulders may move meanwhile
_LEAST_KEPT = 4  # features on each side of the head that keep their shape
_LEAST_KEPT_SHARE = 0.25


class _Pose(NamedTuple):
    seconds: float
    nose: float
    face: Face
    grey: np.ndarray  # a whole glance is four times as large, and few are needed again
    scale: float


class TurnSeeker:
    """Keeps the poses of one run's latest frames."""

    def __init__(self) -> None:
        self._poses: deque[_Pose] = deque(maxlen=_KEPT_FRAMES)
        self._turn_end: _Pose | None = None

    def take(self, seen: Seen) -> None:
        poses = self._poses
        poses.append(_Pose(seen.seconds, nose_offset(seen.face), seen.face, seen.glance.grey, seen.glance.scale))
        while seen.seconds - poses[0].seconds > _KEPT_SECONDS:
            poses.popleft()

    def has_turned(self) -> bool:
        """Whether a turn ends with the latest frames, or did a moment ago."""
        poses = self._poses
        if self._turn_end is None or not any(pose is self._turn_end for pose in islice(reversed(poses), _LASTS)):
            ends = find_turn([pose.nose for pose in poses])
            turned = ends is not None and _only_head_turned(poses[ends[0]], poses[ends[1]])
            self._turn_end = poses[-1] if turned else None
        return self._turn_end is not None


def nose_offset(face: Face) -> float:
    """How far the nose lies beside the line from between the eyes to the mouth's middle, in eye distances.

    It is measured along the eyes' line, so no turn, tilt or squeeze of a flat picture changes it.
    """
    left_eye, right_eye, nose, left_corner, right_corner = (complex(*point) for point in face.landmarks)
    between_eyes = (left_eye + right_eye) / 2
    axis = ((left_corner + right_corner) / 2 - between_eyes).conjugate()
    eyes = (axis * (right_eye - left_eye)).imag
    return (axis * (nose - between_eyes)).imag / eyes if eyes else 0


def find_turn(noses: Sequence[float]) -> tuple[int, int] | None:
    """The latest two of these consecutive frames between which the nose has travelled far enough.

    One misplaced nose counts for nothing. A head passes through the middle of its turn, and a swap of photos does not.
    """
    if len(noses) < 3 or not max(noses) - min(noses) >= _LEAST_TURN:
        return None
    before, own, after = (np.array(noses[start : len(noses) - 2 + start]) for start in range(3))
    path = own.clip(np.minimum(before, after), np.maximum(before, after))  # the median of three
    far_from_earlier = np.maximum(path - np.minimum.accumulate(path), np.maximum.accumulate(path) - path) >= _LEAST_TURN
    if not far_from_earlier.any():
        return None
    last = np.flatnonzero(far_from_earlier)[-1]
    first = np.flatnonzero(np.abs(path[:last] - path[last]) >= _LEAST_TURN)[-1]
    shares = (path[first:last] - path[first]) / (path[last] - path[first])
    return (int(first) + 1, int(last) + 1) if (np.abs(shares - 0.5) < 0.3).any() else None


def _only_head_turned(first: _Pose, last: _Pose) -> bool:
    """Whether the shoulders or the room kept their shape on both sides.

    A photo that is folded along the nose has depth too, but as it turns, one half widens and the other narrows.
    """
    earlier, later = Glance(first.grey, first.scale), Glance(last.grey, last.scale)
    regions = Regions(earlier, first.face)
    features = earlier.in_room & (earlier.energy > FEATURE_ENERGY) & (np.abs(regions.across) > 0.8)
    kept = earlier.compare(later, earlier.find_shift(later, features, NO_SHIFT, _SWAY)).correlation > SAME
    return all(
        np.count_nonzero(kept & side) >= _LEAST_KEPT and share_of(kept, side) >= _LEAST_KEPT_SHARE
        for side in (features & (regions.across < 0), features & (regions.across > 0))
    )
