"""Whether a head has turned. A nose stands out of the face, and so moves against the eyes and mouth."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgefr.core.results import Face

_LEAST_TURN = 0.22  # in eye distances: about 25°. Prints that are turned and bent reach 0.13
_WAY = ((0.25, 0.5), (0.5, 0.75))  # a head passes through both of these parts of its turn. A swap of photos does not


def nose_offset(face: Face) -> float:
    """How far the nose lies beside the line from between the eyes to the mouth's middle, in eye distances.

    It is measured along the eyes' line, so no turn, tilt or squeeze of a flat picture changes it.
    """
    left_eye, right_eye, nose, left_corner, right_corner = (complex(*point) for point in face.landmarks)
    between_eyes = (left_eye + right_eye) / 2
    axis = ((left_corner + right_corner) / 2 - between_eyes).conjugate()
    eyes = (axis * (right_eye - left_eye)).imag
    return (axis * (nose - between_eyes)).imag / eyes if eyes else 0


def has_turned(offsets: Sequence[float]) -> bool:
    """Whether the nose has travelled far enough in these consecutive frames. One misplaced nose counts for nothing."""
    if len(offsets) < 3 or not max(offsets) - min(offsets) >= _LEAST_TURN:
        return False
    path = np.median(np.lib.stride_tricks.sliding_window_view(offsets, 3), axis=1)
    start, end = sorted((path.argmin(), path.argmax()))
    if not np.ptp(path) >= _LEAST_TURN:
        return False
    shares = (path[start:end] - path.min()) / np.ptp(path)
    return all(((low <= shares) & (shares < high)).any() for low, high in _WAY)
