"""A simulated camera, made by moving and relighting a public-domain portrait."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np

from edgefr.engine.self_check import ASSETS
from edgefr.media.frames import Frame
from edgefr.media.images import load_image

HOLDER = ASSETS / "astronaut.jpg"
STRANGER = ASSETS / "grace_hopper.jpg"


def simulated_camera(portrait: np.ndarray, frames: int = 30, seed: int = 0, shown: int = 760) -> Iterator[np.ndarray]:
    """640×480 frames in which the portrait, `shown` pixels high, sways and the light drifts."""
    random = np.random.default_rng(seed)
    height, width = portrait.shape[:2]
    for index in range(frames):
        sway = np.sin(index / 5 + seed)
        move = cv2.getRotationMatrix2D((width / 2, 0), 4 * sway, shown / height * (1 + 0.03 * np.cos(index / 4)))
        move[:, 2] += (320 - width / 2 + 12 * sway, 10)
        frame = cv2.warpAffine(portrait, move, (640, 480), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        light = 1 + 0.06 * np.sin(index / 3) + 0.08 * sway * np.linspace(-1, 1, 640)[:, None]
        yield (frame * light + random.normal(0, 1, (480, 640, 1))).clip(0, 255).astype(np.uint8)


def travellers() -> Iterator[tuple[str, Iterator[Frame]]]:
    """Each portrait is scaled so that its face is as large as a traveller's at a gate."""
    for title, path, shown in (("The passport's holder", HOLDER, 760), ("Another person", STRANGER, 520)):
        yield title, map(Frame, simulated_camera(load_image(path), shown=shown))
