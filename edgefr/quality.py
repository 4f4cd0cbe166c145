"""Whether a frame is good enough to count, and what to tell the traveller if not.

The limits are loose on purpose. Prints are blurrier than faces, and an attack should end in `refer`, not `retry`.
"""

from __future__ import annotations

import math

import numpy as np

from edgefr.detect import SIMILAR_SIZE
from edgefr.results import Face, Prompt, Quality

MIN_WIDTH = 48
MIN_INSIDE = 0.85
MAX_TURN = 0.35
MIN_BRIGHTNESS = 25
MIN_SHARPNESS = 0.09

_PROMPTS = {
    "too_small": Prompt.MOVE_CLOSER,
    "cut_off": Prompt.MOVE_TO_CENTRE,
    "dark": Prompt.MORE_LIGHT,
    "turned": Prompt.FACE_FORWARD,
    "blurred": Prompt.HOLD_STILL,
}
_LUMA = np.array([0.114, 0.587, 0.299], np.float32)


def assess(face: Face, crop: np.ndarray, frame_width: int, frame_height: int) -> Quality:
    """`crop` is the aligned face."""
    left, top, width, height = face.box
    across = min(left + width, frame_width) - max(left, 0)
    down = min(top + height, frame_height) - max(top, 0)
    inside = max(across, 0) * max(down, 0) / (width * height)

    size = len(crop)
    grey = crop[size * 5 // 16 : size * 15 // 16, size // 4 : size * 3 // 4] @ _LUMA  # brows to chin: no background
    # The weaker of the two directions, because motion blurs only one.
    detail = min(_moments(np.diff(grey, 2, axis))[1] for axis in (0, 1))
    brightness, contrast = _moments(grey)
    sharpness = detail / max(contrast, 1)
    turn = _turn(face)
    passed = {
        "too_small": width >= MIN_WIDTH,
        "cut_off": inside >= MIN_INSIDE,
        "dark": brightness >= MIN_BRIGHTNESS,
        "turned": turn <= MAX_TURN,
        "blurred": sharpness >= MIN_SHARPNESS,
    }
    problems = tuple(name for name, good in passed.items() if not good)
    return Quality(width, inside, turn, brightness, sharpness, problems, face.rival >= SIMILAR_SIZE)


def _moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and the deviation. On so few values, `mean` and `std` spend most of their time in Python."""
    mean = float(values.sum()) / values.size
    centred = values.ravel() - mean
    return mean, math.sqrt(centred @ centred / values.size)


def _turn(face: Face) -> float:
    left_eye, right_eye, nose, left_corner, right_corner = (complex(*point) for point in face.landmarks)
    eyes = (left_eye + right_eye) / 2
    axis = (left_corner + right_corner) / 2 - eyes
    return abs(((nose - eyes) / axis).imag) if axis else math.pi


def prompt_for(quality: Quality | None) -> Prompt:
    if quality is None:
        return Prompt.LOOK_AT_CAMERA
    if quality.crowded:
        return Prompt.ONE_PERSON
    return _PROMPTS[quality.problems[0]] if quality.problems else Prompt.KEEP_LOOKING
