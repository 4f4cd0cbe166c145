"""What is behind a person: a view of a panorama, or a generated wall, either with furniture-like shapes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from edgefr.core.errors import InputError
from edgefr_export.augment import log_uniform, random_colour, smooth_field

Size = tuple[int, int]  # width, height


def find_panoramas(folders: Sequence[Path]) -> list[Path]:
    """The Radiance (.hdr) files in these folders, each of which is an equirectangular panorama."""
    found = [sorted(folder.glob("*.hdr")) for folder in folders]
    for folder, files in zip(folders, found, strict=True):
        if not files:
            raise InputError(f"expected panoramas (.hdr files) in {folder}, and found none")
    return [path for files in found for path in files]


@functools.lru_cache(64)
def _panorama(path: Path) -> np.ndarray:
    """With a display's gamma but unclipped, so that windows still burn out at any exposure."""
    light = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if light is None:
        raise InputError(f"cannot read {path} as a Radiance panorama")
    return cv2.resize(light, (1024, 512), interpolation=cv2.INTER_AREA).astype(np.float32) ** (1 / 2.2)


def _view(panorama: np.ndarray, size: Size, random: Generator) -> np.ndarray:
    """A pinhole camera's view. It often looks upwards, as a camera on a desk does."""
    reach = np.tan(np.radians(random.uniform(50, 95)) / 2) / max(size)
    x, y = np.meshgrid(*(np.linspace(-side * reach, side * reach, 24, dtype=np.float32) for side in size))
    pitch = np.radians(random.uniform(-8, 32))
    up, ahead = np.sin(pitch) - y * np.cos(pitch), np.cos(pitch) + y * np.sin(pitch)
    across = (np.arctan2(x, ahead) / (2 * np.pi) + random.random()) * panorama.shape[1]
    down = (0.5 - np.arctan2(up, np.hypot(x, ahead)) / np.pi) * panorama.shape[0]
    places = cv2.resize(np.dstack([across, down]).astype(np.float32), size)
    view = cv2.remap(panorama, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)  # type: ignore[call-overload]
    return view * np.float32(random.uniform(90, 210) / max(np.median(view[::8, ::8]), 1e-3))


def _furnish(room: np.ndarray, random: Generator) -> None:
    """Doors, windows, curtains, pictures and monitors: the straight edges that must not pass for a bezel."""
    size = np.array(room.shape[1::-1])
    lean = np.eye(2) + random.normal(0, 0.1, (2, 2))
    for _ in range(random.integers(1, 6)):
        centre, half = random.uniform(0, 1, 2) * size, random.uniform(0.04, [0.4, 0.6]) * size.min()
        corners = centre + (np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half) @ lean
        fill = np.full(3, 300.0) if random.random() < 0.2 else random_colour(random, 15, 230, 0.2)
        if random.random() < 0.2:
            fill = np.array([0.55, 0.7, 1]) * random.uniform(60, 210)  # wood
        trim, outline = random_colour(random, 10, 220, 0.12).tolist(), corners.astype(np.int32)
        cv2.fillConvexPoly(room, outline, fill.tolist())
        if random.random() < 0.5:
            cv2.polylines(room, [outline], True, trim, int(random.integers(1, 7)))
        for turn in range(2):  # bars, shelves or folds
            a, b, c, d = np.roll(corners, turn, 0)
            for share in np.linspace(0, 1, random.integers(3, 10))[1:-1] if random.random() < 0.3 else ():
                ends = np.array([a + share * (b - a), d + share * (c - d)], np.int32)
                cv2.polylines(room, [ends], False, trim, int(random.integers(1, 4)))


def room(size: Size, panoramas: Sequence[Path], random: Generator) -> np.ndarray:
    """A float32 picture, in grey levels that may pass 255."""
    if panoramas and random.random() < 0.7:
        picture = _view(_panorama(panoramas[int(random.integers(len(panoramas)))]), size, random)
        if random.random() < 0.7:
            return picture
    else:
        picture = np.empty((*size[::-1], 3), np.float32)
        picture[:] = random_colour(random, 90, 245, 0.5 if random.random() < 0.15 else 0.07)
    if random.random() < 0.75:
        _furnish(picture, random)
    shade = 1 + log_uniform(random, 0.03, 0.18) * smooth_field(picture.shape, random, 3)
    return cv2.GaussianBlur(picture * shade, (0, 0), random.uniform(0.6, 1.5))
