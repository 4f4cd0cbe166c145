"""What a camera does to a whole frame, whichever its class: a wide lens with its rim, and a cheap sensor's faults."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from edgefr_export.augment import as_bytes, log_uniform, recolour, through_camera

_GRID = 48  # points across, at which smooth fields are computed


class Scene(NamedTuple):
    picture: np.ndarray
    box: np.ndarray  # the face's
    carrier: np.ndarray  # (height, width) of float32: 1 where the picture shows a print or a screen


def through_wide_lens(scene: Scene, random: Generator) -> Scene:
    """Barrel distortion. What the lens does not reach is black: a circle's outside, or that of the bulging frame."""
    size = np.array(scene.picture.shape[1::-1])
    radius, bend = float(np.hypot(*size)) / 2, random.uniform(0.05, 0.7)
    zoom = random.uniform(1 / (1 + bend), 1.15)  # at the least, the corners stay where they are
    x, y = np.meshgrid(*(((np.arange(_GRID) + 0.5) / _GRID - 0.5) * side / radius for side in size))
    places = np.dstack([x, y]) * (zoom * (1 + bend * (x**2 + y**2)))[..., None] * radius + size / 2
    places = cv2.resize(places.astype(np.float32), size.tolist())
    picture, carrier = (cv2.remap(each, places, None, cv2.INTER_LINEAR) for each in (scene.picture, scene.carrier))  # type: ignore[call-overload]

    # The middles of the box's sides go where the inverse of that mapping puts them.
    sides = (scene.box[:2] + scene.box[2:] * np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1]]) - size / 2) / radius
    after, before = np.linspace(0, 2, 200), np.hypot(*sides.T) + 1e-9
    sides *= (np.interp(before, zoom * after * (1 + bend * after**2), after) / before)[:, None]
    corners = (np.array([[sides[0, 0], sides[1, 1]], [sides[2, 0], sides[3, 1]]]) * radius + size / 2).clip(0, size)

    if random.random() < 0.4:
        rim = max(random.uniform(0.5, 0.95), np.hypot(*sides.T).max() + 0.1)
        distance = cv2.resize(np.hypot(x, y).astype(np.float32), size.tolist())
        inside = ((float(rim) - distance) * log_uniform(random, 6, 150)).clip(0, 1)
        picture, carrier = as_bytes(picture * inside[..., None]), carrier * inside
    return Scene(picture, np.concatenate([corners[0], corners[1] - corners[0]]), carrier)


def _vignetted(picture: np.ndarray, random: Generator) -> np.ndarray:
    x, y = np.meshgrid(*(np.linspace(-1, 1, _GRID) + random.normal(0, 0.08) for _ in range(2)))
    light = (1 - random.uniform(0.2, 1.1) * ((x**2 + y**2) / 2) ** random.uniform(0.8, 2)).clip(0.03)
    return as_bytes(picture * cv2.resize(light.astype(np.float32), picture.shape[1::-1])[..., None])


def with_bloom(picture: np.ndarray, random: Generator) -> np.ndarray:
    """Bright light spreads in the lens. The result is float32."""
    small = cv2.resize(picture, None, fx=0.25, fy=0.25).astype(np.float32)
    glow = cv2.resize(cv2.GaussianBlur(small, (0, 0), random.uniform(0.7, 3)) ** 2 / 255, picture.shape[1::-1])
    return cv2.addWeighted(picture, 0.95, glow, random.uniform(0.03, 0.3), 0, dtype=cv2.CV_32F)


def through_webcam(picture: np.ndarray, random: Generator) -> np.ndarray:
    """`through_camera`, after the faults of a cheap one: dark corners, haze, blur, and a wrong white balance."""
    if random.random() < 0.2:
        picture = _vignetted(picture, random)
    if random.random() < 0.2:
        picture = as_bytes(with_bloom(picture, random))
    if random.random() < 0.4:
        haze, small = random.uniform(0.04, 0.3), cv2.resize(picture, (6, 5), interpolation=cv2.INTER_AREA)
        picture = cv2.addWeighted(picture, 1 - haze, cv2.resize(small, picture.shape[1::-1]), haze, 0)
    if random.random() < 0.3:  # stray light, or video levels taken for full ones: nothing is quite black
        black = random.uniform(8, 40) * np.exp(random.normal([0.08, 0, 0.03], 0.1))
        picture = recolour(picture, (random.uniform(225, 270) - black) / 255, black)
    fault = random.random()
    if fault < 0.2:  # motion
        picture = cv2.blur(picture, tuple(random.permutation([1, int(random.integers(2, 8))]).tolist()))
    elif fault < 0.3:  # a smeared or unfocused lens
        picture = cv2.GaussianBlur(picture, (0, 0), random.uniform(0.8, 1.8))
    elif fault < 0.45:  # noise reduction, which makes skin waxy
        picture = cv2.bilateralFilter(picture, 5, random.uniform(15, 50), 3)
    if random.random() < 0.3:
        warmth, pink = random.uniform(-0.22, 0.22), random.normal(0, 0.025)
        picture = recolour(picture, np.array([1 - warmth, 1 - pink, 1 + warmth]))
    return through_camera(picture, random)
