"""Clips for `bench.presence`: pictures that fill the view, and real people before a scene that is known."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence

import av
import cv2
import numpy as np

from edgefr.core.results import Face

FPS = 30
Clip = Iterable[np.ndarray]
# How a picture is moved: the largest change of its place, roll, distance, yaw, pitch and bend, and a hand's tremor.
# Lengths are in the frame's widths, and angles in radians.
MOTIONS = {
    "mounted": (0, 0, 0, 0, 0, 0, 0),
    "steady": (0.002, 0.002, 0.002, 0.004, 0.004, 0, 0.0003),
    "shaken": (0.01, 0.02, 0.02, 0.03, 0.03, 0, 0.003),
    "waved": (0.05, 0.08, 0.08, 0.15, 0.15, 0.1, 0.001),
    "turned": (0.01, 0.02, 0.02, 0.8, 0.1, 0, 0.0005),
    "tilted": (0.003, 0.005, 0.005, 0.02, 0.4, 0, 0.0003),
    "bent": (0.01, 0.02, 0.02, 0.5, 0.05, 1.2, 0.0005),
}


def _drift(random: np.random.Generator, frames: int, count: int) -> np.ndarray:
    """(frames, count) smooth curves from -1 to 1."""
    cycles, phases = random.uniform(0.2, 1.2, (2, count)), random.random((2, count))
    seconds = np.arange(frames)[:, None, None] / FPS
    return np.sin(2 * np.pi * (cycles * seconds + phases)).mean(axis=1)


def moved_picture(pictures: Sequence[np.ndarray], motion: str, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Shows `pictures` one after another on a sheet that fills the view, and that turns about a random point."""
    height, width = pictures[0].shape[:2]
    place, roll, distance, yaw, pitch, bend, tremor = MOTIONS[motion]
    poses = _drift(random, len(pictures), 7) * (place, place, roll, distance, yaw, pitch, bend)
    poses[:, :2] += random.normal(0, tremor, (len(pictures), 2))
    pivot = random.uniform(-0.4, 0.4, 2) * (1, height / width) * (motion not in ("turned", "bent"))
    # The sheet is found for a coarse grid of the camera's rays, and the map between them is smooth.
    x, y = np.meshgrid(*(((np.arange(side // 8) + 0.5) / (side // 8) - 0.5) * side / width for side in (width, height)))
    rays = np.stack([x, y, np.ones_like(x)], axis=-1)
    for picture, (right, down, rolled, further, yawed, pitched, bent) in zip(pictures, poses, strict=True):
        turn = cv2.Rodrigues(np.array([pitched, yawed, rolled]))[0]
        camera = -np.array([pivot[0] + right, pivot[1] + down, 1 + further]) @ turn + (*pivot, 0)
        directions, depth = rays @ turn, 0
        for _ in range(4):  # where each ray meets the bent sheet
            point = camera + directions * ((depth - camera[2]) / directions[..., 2])[..., None]
            depth = np.minimum(point[..., 0] ** 2, 0.1) * bent
        coarse = (point[..., :2] * width + (width / 2 - 0.5, height / 2 - 0.5)).astype(np.float32)
        source = cv2.resize(coarse, (width, height))
        yield cv2.remap(picture, source, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def filmed(clip: Clip, random: np.random.Generator, light: float = 1) -> Iterator[np.ndarray]:
    """Adds a sensor's noise, and an exposure that drifts about `light`."""
    strength, phase, noise = random.uniform(1, 4), random.uniform(0, 6), None
    for index, picture in enumerate(clip):
        if noise is None:
            noise = random.normal(0, strength, (len(picture) + 64, *picture.shape[1:])).astype(np.int16)
        gain = light * (1 + 0.04 * np.sin(index / 9 + phase))
        start = random.integers(64)
        yield cv2.addWeighted(picture, gain, noise[start : start + len(picture)], 1, 0, dtype=cv2.CV_8U)


def compressed(clip: Clip, crf: int = 28) -> Iterator[np.ndarray]:
    """Through H.264, which freezes whatever changes too little."""
    file, pictures = io.BytesIO(), list(clip)
    with av.open(file, "w", "matroska") as container:
        stream = container.add_stream("libx264", FPS, {"crf": str(crf), "preset": "veryfast", "tune": "zerolatency"})
        stream.height, stream.width = pictures[0].shape[:2]
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
        container.mux(stream.encode())
    file.seek(0)
    with av.open(file) as container:
        yield from (frame.to_ndarray(format="bgr24") for frame in container.decode(video=0))


def framed(picture: np.ndarray, face: Face, share: float, size: tuple[int, int] = (640, 480)) -> np.ndarray:
    """The part of a picture in which the face is in the middle, and this share of the short side wide."""
    zoom = share * min(size) / face.box[2]
    x, y = face.centre
    move = np.array([[zoom, 0, size[0] / 2 - zoom * x], [0, zoom, 0.45 * size[1] - zoom * y]])
    return cv2.warpAffine(picture, move, size, borderMode=cv2.BORDER_REFLECT)


def figure_of(face: Face, shape: tuple[int, ...]) -> np.ndarray:
    """(height, width) from 0 to 1: a head and shoulders about a face."""
    (x, y), (width, height) = face.centre, face.box[2:]
    cover = np.zeros(shape[:2], np.float32)
    cv2.ellipse(cover, ((x, y - 0.1 * height), (1.35 * width, 1.45 * height), 0), 1, cv2.FILLED)
    cv2.ellipse(cover, ((x, y + 3 * height), (4.2 * width, 5 * height), 0), 1, cv2.FILLED)
    return cv2.blur(cover, (5, 5))


def knocked(clip: Clip, random: np.random.Generator) -> Iterator[np.ndarray]:
    """After a knock of up to 1.5% of the frame's width, and a third of a degree."""
    shift, degrees = random.uniform(-0.015, 0.015, 2), random.uniform(-0.33, 0.33)
    for picture in clip:
        height, width = picture.shape[:2]
        move = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
        move[:, 2] += shift * width
        yield cv2.warpAffine(picture, move, (width, height), borderMode=cv2.BORDER_REPLICATE)
