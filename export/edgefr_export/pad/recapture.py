"""Simulated attacks: a bona fide picture as a print or on a screen, held up in another scene.

A box is (left, top, width, height). Nothing here is measured from real printers or screens.
"""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator

from edgefr_export.augment import log_uniform, noise_like, recolour, smooth_field

Shot = tuple[np.ndarray, np.ndarray]  # a picture and its face's box


def reframe(shot: Shot, random: Generator, extent: tuple[float, float]) -> Shot:
    """A random window, `extent` face sizes across, with the face at most 56 to 110 pixels wide."""
    picture, box = shot
    whole = np.array(picture.shape[1::-1])
    size = np.minimum(box[2:] * log_uniform(random, *extent) * random.uniform(0.9, 1.15, 2), whole)
    corner = (box[:2] + box[2:] / 2 - size / 2 + random.normal(0, 0.1, 2) * (size - box[2:])).clip(0, whole - size)
    (left, top), (width, height) = corner.astype(int), np.maximum(size, 8).astype(int)
    window, scale = (
        picture[top : top + height, left : left + width],
        min(1, random.uniform(56, 110) / box[2], 600 / size.max()),
    )
    if scale < 0.9:
        window = cv2.resize(window, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return window, (box - [left, top, 0, 0]) * (window.shape[1] / width)


def _printed(photo: np.ndarray, random: Generator) -> np.ndarray:
    black, white = random.uniform(5, 55), random.uniform(185, 255)
    cast = np.exp(random.normal(0, 0.06, 3))
    saturation, gamma = random.uniform(0.5, 1.25), log_uniform(random, 0.7, 1.4)
    ink = recolour(photo, (white - black) / 255 * cast, black * cast, saturation, gamma).astype(np.float32)
    ink *= 1 + random.uniform(0, 0.04) * noise_like(photo, random)[..., :1]
    if random.random() < 0.3:  # the print head's passes
        lines = 1 + random.uniform(0.01, 0.04) * np.sin(
            np.arange(len(photo), dtype=np.float32) * random.uniform(0.3, 2)
        )
        ink *= lines[:, None, None]
    return ink * (1 + random.uniform(0.02, 0.1) * smooth_field(photo.shape, random, 3))


def _displayed(photo: np.ndarray, random: Generator) -> np.ndarray:
    cool = random.uniform(-0.03, 0.16)
    cast = np.exp(np.array([cool, cool / 3, -cool]) + random.normal(0, 0.03, 3))
    gain, gamma = log_uniform(random, 0.8, 1.45), log_uniform(random, 0.7, 1.6)
    light = recolour(photo, gain * cast, random.uniform(-10, 30) * cast, random.uniform(0.7, 1.45), gamma)
    glow = cv2.blur(light, (9, 9))
    bloom = random.uniform(0, 0.3)
    shown = cv2.addWeighted(light, 1 - bloom / 2, glow, bloom, 0, dtype=cv2.CV_32F)
    if random.random() < 0.6:  # moiré: the beat of the screen's grid against the sensor's, bent by the lens
        y, x = (np.arange(side, dtype=np.float32) for side in photo.shape[:2])
        angle, bend = random.uniform(0, np.pi), smooth_field(photo.shape, random, 3)[..., 0]
        for turn in (0, np.pi / 2)[: random.integers(1, 3)]:
            across, down = (
                log_uniform(random, 0.25, 2.2) * np.array([np.cos(angle + turn), np.sin(angle + turn)])
            ).tolist()
            phase = across * x + down * y[:, None] + random.uniform(1, 14) * bend
            split, depth = random.choice([0, 0.7, 2.1]).item(), log_uniform(random, 0.015, 0.09)
            shown *= cv2.merge([1 + depth * np.sin(phase + split * channel) for channel in range(3)])
    if random.random() < 0.2:  # the refresh against a rolling shutter
        rows = np.arange(len(photo), dtype=np.float32)
        shown *= (1 + random.uniform(0.02, 0.08) * np.sin(rows * random.uniform(0.03, 0.3)))[:, None, None]
    return shown


def _mounted(face: np.ndarray, random: Generator, screen: bool, unit: float) -> tuple[np.ndarray, np.ndarray]:
    """The photo with its margin or bezel, and where the photo starts in that."""
    start = np.zeros(2)

    def border(widths: np.ndarray, colour: np.ndarray) -> None:
        nonlocal face, start
        top, bottom, left, right = (widths * unit).astype(int).tolist()
        face = cv2.copyMakeBorder(face, top, bottom, left, right, cv2.BORDER_CONSTANT, value=colour.tolist())
        start += (left, top)

    pale, dark = random.uniform(170, 255) + random.normal(0, 6, 3), random.uniform(3, 45) + random.normal(0, 3, 3)
    if screen:
        if random.random() < 0.35:  # a viewer's bars
            border(
                np.repeat(random.permutation([random.uniform(0.1, 0.7), 0]), 2), dark if random.random() < 0.7 else pale
            )
        border(np.repeat(random.uniform(0.03, [0.45, 0.2]), 2), dark if random.random() < 0.85 else pale)
        if random.random() < 0.5:  # its rim or case
            border(np.full(4, random.uniform(0.015, 0.06)), random.uniform(30, 200) + random.normal(0, 20, 3))
    elif random.random() < 0.5:
        border(random.uniform(0.04, 0.5) * random.uniform(0.6, 1.4, 4), pale)
    return face, start


def _scenery(other: Shot, size: tuple[int, int], random: Generator) -> np.ndarray:
    picture = other[0]
    height, width = (np.array(picture.shape[:2]) * random.uniform(0.6, 1)).astype(int)
    top, left = random.integers(0, len(picture) - height + 1), random.integers(0, picture.shape[1] - width + 1)
    return cv2.resize(picture[top : top + height, left : left + width], size)


def _add_fingers(scene: np.ndarray, corners: np.ndarray, skin: np.ndarray, unit: float, random: Generator) -> None:
    for side in random.permutation(4)[: random.integers(0, 3)]:
        start, end = corners[side], corners[(side + 1) % 4]
        along = (end - start) / np.linalg.norm(end - start)
        place, angle = (
            start + random.uniform(0.25, 0.7) * (end - start),
            np.degrees(np.arctan2(along[1], along[0])) + 90,
        )
        for finger in range(random.integers(1, 5)):
            centre = place + along * finger * 0.2 * unit + np.array([along[1], -along[0]]) * 0.1 * unit
            tilt, shade = angle + random.normal(0, 12), random.uniform(0.65, 1.05)
            for size, light in ((1, 0.7), (0.85, 0.9), (0.6, 1)):
                axes = (0.55 * unit * size, 0.19 * unit * size)
                cv2.ellipse(scene, (centre.tolist(), axes, tilt), (skin * shade * light).tolist(), -1, cv2.LINE_AA)


def recapture(shot: Shot, other: Shot, random: Generator) -> Shot:
    """`shot` as an attack, with part of `other` as the room behind it and in its glass."""
    screen = random.random() < 0.6
    photo, box = reframe(shot, random, (1.35, 3.6))
    unit, centre = box[2], box[:2] + box[2:] / 2
    skin = photo[min(max(int(centre[1]), 0), len(photo) - 1), min(max(int(centre[0]), 0), photo.shape[1] - 1)] + 10.0
    photo = cv2.GaussianBlur(photo, (0, 0), random.uniform(0.3, 1.1))
    sheet, start = _mounted((_displayed if screen else _printed)(photo, random), random, screen, unit)
    if random.random() < (0.7 if screen else 0.4):  # glare
        glare = smooth_field(sheet.shape, random, int(random.integers(2, 6))) - random.uniform(0, 1)
        sheet += random.uniform(15, 80) * glare.clip(0, 1.5)
    if screen and random.random() < 0.5:
        sheet += random.uniform(0.05, 0.25) * cv2.blur(_scenery(other, sheet.shape[1::-1], random), (7, 7)).astype(
            np.float32
        )

    # The camera's frame: about the face, and sometimes wholly inside the photo.
    frame = np.minimum(box[2:] * log_uniform(random, 1.6, 4) * random.uniform(0.95, 1.15, 2), 700).astype(int)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * sheet.shape[1::-1]
    tilt = cv2.getRotationMatrix2D((0, 0), random.normal(0, 4), 1)[:, :2]
    placed = (corners - start - centre) @ tilt.T + frame / 2 + random.normal(0, 0.04, (4, 2)) * unit
    matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), placed.astype(np.float32))
    scene = recolour(
        _scenery(other, tuple(frame.tolist()), random), random.uniform(0.35, 1) if screen else random.uniform(0.7, 1.1)
    )
    bytes_ = cv2.add(sheet, (0.0,) * 4, dtype=cv2.CV_8U)  # type: ignore[call-overload]
    cv2.warpPerspective(bytes_, matrix, scene.shape[1::-1], scene, cv2.INTER_LINEAR, cv2.BORDER_TRANSPARENT)
    _add_fingers(scene, placed, skin, unit, random)
    moved = cv2.perspectiveTransform((start + centre).reshape(1, 1, 2), matrix)[0, 0]
    return cv2.GaussianBlur(scene, (3, 3), 0.5), np.concatenate([moved - box[2:] / 2, box[2:]])
