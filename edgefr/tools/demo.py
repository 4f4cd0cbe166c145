"""A simulated camera: a public-domain portrait is cut out, and sways in a drawn room."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edgefr.engine.self_check import ASSETS
from edgefr.media.frames import Frame
from edgefr.media.images import load_image

HOLDER = ASSETS / "astronaut.jpg"
STRANGER = ASSETS / "grace_hopper.jpg"
_SIZE = (640, 480)
_EMPTY_FRAMES = 8  # before each traveller of the demo


class _Figure(NamedTuple):
    """Where a person is in their portrait."""

    face: tuple[int, int]  # its centre
    zoom: float  # that makes the face as large as a traveller's at a gate
    outline: str  # points, as x,y


_FIGURES = {
    HOLDER: _Figure(
        (226, 118),
        1.48,
        "24,420 40,300 64,250 112,210 126,170 146,153 184,148 170,120 155,100 156,62 174,42 204,18 240,18 275,35 "
        "297,66 299,96 284,122 268,138 256,172 290,200 305,230 340,265 358,310 362,420",
    ),
    STRANGER: _Figure(
        (265, 222),
        0.87,
        "12,600 30,480 50,385 178,338 203,316 198,296 166,278 156,205 162,160 152,115 174,88 190,56 230,32 260,25 "
        "300,36 348,66 352,88 368,104 370,175 374,210 360,280 346,305 332,314 362,342 484,392 504,440 504,600",
    ),
}


def simulated_camera(person: Path, frames: int = 30, seed: int = 0) -> Iterator[np.ndarray]:
    """640×480 frames in which the `HOLDER` or the `STRANGER` sways, and the room behind them stays still."""
    figure, portrait, room = _FIGURES[person], load_image(person), _room()
    cover: np.ndarray = np.zeros(portrait.shape[:2], np.float32)
    cv2.fillPoly(cover, [np.array([point.split(",") for point in figure.outline.split()], np.int32)], 1)
    cover = cv2.GaussianBlur(cover, (0, 0), 1.5)

    def picture(index: int) -> np.ndarray:
        move = _sway(figure, index, seed)
        moved, covered = (_warped(layer, move) for layer in (portrait, cover))
        return cv2.blendLinear(moved, room, covered, 1 - covered)

    return _filmed(map(picture, range(frames)), seed)


def empty_room(frames: int = _EMPTY_FRAMES) -> Iterator[np.ndarray]:
    """The same camera's frames with nobody at it."""
    return _filmed(repeat(_room(), frames), seed=1)


def waved_photo(person: Path, frames: int = 90) -> Iterator[np.ndarray]:
    """The same camera's frames while the whole portrait fills its view, and sways in a hand."""
    figure, portrait = _FIGURES[person], load_image(person)
    return _filmed((_warped(portrait, _sway(figure, index, 0)) for index in range(frames)), seed=0)


def travellers() -> Iterator[tuple[str, Iterator[tuple[Frame, float]]]]:
    """The demo's transactions: each one's title, and its frames with their times."""
    for title, camera in (
        ("The passport's holder", simulated_camera(HOLDER)),
        ("A photo of the holder, waved so close that it fills the view", waved_photo(HOLDER)),
        ("Another person", simulated_camera(STRANGER)),
    ):
        yield title, ((Frame(picture), index / 30) for index, picture in enumerate(chain(empty_room(), camera)))


def _room() -> np.ndarray:
    """A pale wall with a pattern of soft, coloured discs."""
    random = np.random.default_rng(0)
    wall = np.full((*_SIZE[::-1], 3), (178, 188, 196), np.uint8)
    for _ in range(90):
        colour = random.uniform(110, 225) + random.uniform(-18, 18, 3)
        cv2.circle(wall, random.integers(0, _SIZE).tolist(), int(random.integers(12, 48)), colour.tolist(), cv2.FILLED)
    return cv2.GaussianBlur(wall, (0, 0), 2.5)


def _sway(figure: _Figure, index: int, seed: int) -> np.ndarray:
    """The affine map from the portrait to a frame."""
    sway = np.sin(index / 5 + seed)
    move = cv2.getRotationMatrix2D(figure.face, -2 * sway, figure.zoom * (1 + 0.02 * np.cos(index / 4)))
    move[:, 2] += np.subtract((310 + 12 * sway, 195), figure.face)
    return move


def _warped(picture: np.ndarray, move: np.ndarray) -> np.ndarray:
    return cv2.warpAffine(picture, move, _SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _filmed(pictures: Iterable[np.ndarray], seed: int) -> Iterator[np.ndarray]:
    """Adds a drift of the light, and a sensor's noise."""
    random = np.random.default_rng(seed)
    for index, picture in enumerate(pictures):
        light = np.float32(1 + 0.03 * np.sin(index / 6))
        noise = random.standard_normal((*picture.shape[:2], 1), np.float32)
        yield (picture * light + noise).clip(0, 255).astype(np.uint8)
