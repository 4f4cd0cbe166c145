"""Where the detector looks in a camera frame."""

from __future__ import annotations

import math

from edgefr.backends.base import FRAME_SIDE, LARGEST_SIDE
from edgefr.core.settings import Settings
from edgefr.media.frames import Frame, Window
from edgefr.ops.scene import View

_LONG_SIDES = (FRAME_SIDE, 480, 640, 960, LARGEST_SIDE)  # of the detector's input
_SURELY_FOUND = 24  # a face's width in that input. Detectors find half of that, but with poor landmarks


def detector_side(needed: float) -> int:
    """The least long side of the detector's input that is at least `needed`, or else the largest."""
    return next((side for side in _LONG_SIDES if side >= needed), LARGEST_SIDE)


def frame_view(frame: Frame, window: Window, settings: Settings, anchor: tuple[float, float] | None = None) -> View:
    """The whole frame, at the smallest size that shows the smallest face which `settings` allow.

    The capture zone lies in `window`. Reading 2×2 pixels for each of the detector's keeps 4K as cheap as VGA.
    """
    left, top, right, bottom = window
    width, height, zone = right - left, bottom - top, settings.zone
    narrowest, longest = zone.min_face * min(width, height), max(frame.width, frame.height)
    needed = min(_SURELY_FOUND * longest / max(narrowest, settings.quality.min_width, 1), longest)
    side = detector_side(needed)
    across, down = (32 * math.ceil(side * length / longest / 32) for length in (frame.width, frame.height))
    return View(
        size=(across, down),
        origin=(0, 0),
        scale=longest / side,
        anchor=anchor or (frame.width / 2, frame.height / 2),
        large=settings.zone.similar_size,
        taps=2,
        zone=(
            left + zone.box[0] * width,
            top + zone.box[1] * height,
            left + zone.box[2] * width,
            top + zone.box[3] * height,
        ),
        narrowest=narrowest,
    )
