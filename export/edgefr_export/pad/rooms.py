"""What is behind a person: a view of a panorama, or a generated wall, either with furniture-like shapes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from edgefr.core.errors import InputError
from edgefr_export.augment import log_uniform, noise_like, random_colour, smooth_field
from edgefr_export.pad.looks import words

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
    pitch = np.radians(random.uniform(-15, 32))
    up, ahead = np.sin(pitch) - y * np.cos(pitch), np.cos(pitch) + y * np.sin(pitch)
    across = (np.arctan2(x, ahead) / (2 * np.pi) + random.random()) * panorama.shape[1]
    down = (0.5 - np.arctan2(up, np.hypot(x, ahead)) / np.pi) * panorama.shape[0]
    places = cv2.resize(np.dstack([across, down]).astype(np.float32), size)
    view = cv2.remap(panorama, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)  # type: ignore[call-overload]
    return view * np.float32(random.uniform(60, 220) / max(np.median(view[::8, ::8]), 1e-3))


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


def _surface(size: Size, panoramas: Sequence[Path], random: Generator) -> np.ndarray:
    """What fills a frame on a wall: another room, daylight, wood, a curtain, a notice, or paint."""
    kind, surface = random.random(), np.empty((*size[::-1], 3), np.float32)
    if kind < 0.3 and panoramas:
        view = _view(_panorama(panoramas[int(random.integers(len(panoramas)))]), size, random)
        return view * log_uniform(random, 0.3, 2.2)
    if kind < 0.42:
        surface[:] = random_colour(random, 230, 255, 0.05) * 1.15
    elif kind < 0.7:
        wood = np.array([random.uniform(0.4, 0.7), 0.72, 1]) * random.uniform(60, 240)
        grain = cv2.resize(noise_like(surface, random)[:3, : random.integers(12, 90), 0], size)[..., None]
        surface[:] = 1 + random.uniform(0.02, 0.14) * grain
        surface *= wood if kind < 0.58 else random_colour(random, 40, 230, 0.35)
    else:
        surface[:] = random_colour(random, 10, 245, 0.25)
        lettering, step = np.zeros(size[::-1], np.uint8), int(random.integers(14, 50))
        for row in range(step, size[1] // 2, step) if kind < 0.78 else ():
            place = int(random.integers(size[0])), row
            cv2.putText(lettering, words(random), place, cv2.FONT_HERSHEY_SIMPLEX, step / 50, (1,), 1 + step // 30)
        surface[lettering > 0] = random_colour(random, 10, 250, 0.3)
    return surface * (1 + 0.12 * smooth_field(surface.shape, random, 3))


def with_frame_around(room: np.ndarray, box: np.ndarray, panoramas: Sequence[Path], random: Generator) -> np.ndarray:
    """A doorway, a window, a picture or a chair's back, right behind the face in `box`.

    It is what looks most like a bezel. The difference is that the person stands in front of it, and hides a part.
    """
    size, centre = (room.shape[1], room.shape[0]), box[:2] + box[2:] / 2
    left, right, top = (log_uniform(random, 0.55, 2.6) * box[2] for _ in range(3))
    bottom = box[2] * (random.uniform(0.2, 1.5) if random.random() < 0.3 else 8)
    corners = np.array([[-left, -top - 0.2 * box[3]], [right, -top - 0.2 * box[3]], [right, bottom], [-left, bottom]])
    corners = corners @ cv2.getRotationMatrix2D((0, 0), 6 * random.standard_t(3), 1)[:, :2]
    outline = (centre + corners * random.normal(1, 0.07, (4, 2))).astype(np.int32)
    inside = cv2.fillConvexPoly(np.zeros(size[::-1], np.uint8), outline, (1,))
    framed = cv2.copyTo(_surface(size, panoramas, random).astype(np.float32), inside, room.copy())
    if random.random() < 0.75:
        trim = random_colour(random, 5, 60 if random.random() < 0.65 else 250, 0.15)
        thickness = int(log_uniform(random, 0.04, 0.35) * box[2]) + 1
        cv2.polylines(framed, [outline], True, (trim * random.uniform(0.5, 1.6)).tolist(), thickness + 2)
        cv2.polylines(framed, [outline], True, trim.tolist(), thickness)
    return cv2.GaussianBlur(framed, (0, 0), random.uniform(0.5, 1.3))


def room(size: Size, panoramas: Sequence[Path], random: Generator) -> np.ndarray:
    """A float32 picture, in grey levels that may pass 255."""
    if panoramas and random.random() < 0.7:
        picture = _view(_panorama(panoramas[int(random.integers(len(panoramas)))]), size, random)
        if random.random() < 0.7:
            return picture
    else:
        picture = np.empty((*size[::-1], 3), np.float32)
        picture[:] = random_colour(random, 60, 255, 0.5 if random.random() < 0.15 else 0.07)
    if random.random() < 0.75:
        _furnish(picture, random)
    shade = 1 + log_uniform(random, 0.03, 0.18) * smooth_field(picture.shape, random, 3)
    return cv2.GaussianBlur(picture * shade, (0, 0), random.uniform(0.6, 1.5))
