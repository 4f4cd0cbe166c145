"""Training pictures for a detector: tiles that show labelled photos at any size, or no face at all."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from edgefr.media.images import load_image
from edgefr_export import augment
from edgefr_export.detector.labels import FACE

SIDE = 192
Labelled = tuple[Path, np.ndarray]
_MIRRORED = [0, 2, 1, 3, 5, 4]  # the order of a face's points


def _colour(random: Generator) -> list[int]:
    return random.choice([random.integers(0, 256, 3), np.full(3, random.choice([0, 128, 255]))]).tolist()


def _clutter(width: int, height: int, random: Generator) -> np.ndarray:
    """Blank, noise at any grain, or shapes and print on either."""
    picture: np.ndarray = np.full((height, width, 3), _colour(random), np.uint8)
    if random.random() < 0.6:
        cells = int(augment.log_uniform(random, 2, 256))
        noise = random.integers(0, 256, (cells, cells, 3), np.uint8)
        noise = cv2.resize(noise, (width, height), interpolation=int(random.integers(3)))
        share = random.uniform(0.2, 1)
        picture = cv2.addWeighted(augment.recolour(noise, saturation=random.random()), share, picture, 1 - share, 0)
    for _ in range(random.choice([0, 4, 12, 30])):
        place, other = random.integers(0, SIDE, (2, 2)).tolist()
        kind, thickness = random.integers(4), int(random.choice([-1, -1, 1, 3]))
        if kind == 0:
            axes = [int(augment.log_uniform(random, 2, 60)) for _ in range(2)]
            cv2.ellipse(picture, place, axes, random.uniform(0, 180), 0, 360, _colour(random), thickness)
        elif kind == 1:
            cv2.rectangle(picture, place, other, _colour(random), thickness)
        elif kind == 2:
            cv2.line(picture, place, other, _colour(random), abs(thickness))
        else:
            text = "".join(map(chr, random.integers(33, 127, 8)))
            cv2.putText(picture, text, place, 0, augment.log_uniform(random, 0.3, 3), _colour(random), abs(thickness))
    return picture


def _faceless(source: Labelled, width: int, height: int, random: Generator) -> np.ndarray:
    """What a detector mistakes for faces: hands, ears, hair and logos, repeated at any size and angle."""
    photo = np.array(load_image(source[0]))
    for face in source[1]:
        (left, top), (right, bottom) = (face["points"][0] + [[-0.45], [0.45]] * face["size"]).astype(int).clip(0)
        if (hole := photo[top:bottom, left:right]).size:
            corner = [
                random.choice([0, whole - part]) for whole, part in zip(photo.shape[:2], hole.shape, strict=False)
            ]
            filling = photo[corner[0] : corner[0] + len(hole), corner[1] : corner[1] + hole.shape[1]]
            hole[...] = cv2.blur(filling, (len(hole) // 2 + 1,) * 2) if random.random() < 0.5 else filling.mean((0, 1))
    centre = random.uniform(0, 1, 2) * photo.shape[1::-1]
    angle = random.uniform(0, 360) if random.random() < 0.5 else random.normal(0, 15)
    matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, augment.log_uniform(random, 90, 700) / max(photo.shape))
    matrix[:, 2] = matrix[:, 2] + (width / 2, height / 2) - centre
    return cv2.warpAffine(photo, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def _view(source: Labelled, width: int, height: int, random: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Part of a photo, turned and stretched, and the faces in that part."""
    photo, faces = load_image(source[0]), source[1].copy()
    extent = np.array(photo.shape[1::-1])
    if len(faces) and random.random() < 0.92:
        main = faces[faces["size"][:, 0].argmax()]
        size = augment.log_uniform(random, 45, 130) if random.random() < 0.4 else augment.log_uniform(random, 16, 240)
        scale, centre = min(size, 1.3 * min(width, height)) / np.sqrt(main["size"].prod()), main["points"][0]
        # Photos are often framed alike. Cutting them at random keeps their edges from giving the face away.
        start = (random.uniform(0, 1, 2) ** 2 * np.maximum(centre - 0.6 * main["size"], 0)).astype(int)
        end = extent - (random.uniform(0, 1, 2) ** 2 * np.maximum(extent - centre - 0.6 * main["size"], 0)).astype(int)
    else:  # a corner, which mostly shows background
        centre, scale = (
            extent * random.beta(0.5, 0.5, 2).clip(0.1, 0.9),
            augment.log_uniform(random, 200, 900) / extent.max(),
        )
        start, end = np.zeros(2, int), extent
    photo = photo[start[1] : end[1], start[0] : end[0]]
    faces["sure"] &= _shown(faces["points"] - start, end - start) >= 5
    if scale < 0.6:  # a warp alone would alias
        photo = cv2.GaussianBlur(photo, (0, 0), random.uniform(0.15, 0.45) / scale)
    stretch = scale * np.exp(random.normal(0, 0.05, 2))
    mirrored = random.random() < 0.5
    linear = cv2.getRotationMatrix2D((0, 0), random.normal(0, 11), 1)[:, :2] * stretch * (1 - 2 * mirrored, 1)
    offset = random.uniform(0.12, 0.88, 2) * (width, height) - linear @ (centre - start)
    # OpenCV counts from pixel centres, and the labels from pixel corners.
    matrix = np.column_stack([linear, offset + linear.sum(1) / 2 - 0.5])
    border = cv2.BORDER_REPLICATE if random.random() < 0.5 else cv2.BORDER_CONSTANT
    tile = cv2.warpAffine(photo, matrix, (width, height), borderMode=border, borderValue=_colour(random))
    faces["points"] = ((faces["points"] - start) @ linear.T + offset)[:, _MIRRORED if mirrored else slice(None)]
    faces["size"] *= stretch
    shown = _shown(faces["points"], np.array([width, height]))
    faces["sure"] &= (shown >= 5) & (faces["size"][:, 0] >= 12)
    return tile, faces[shown >= 2]


def _shown(points: np.ndarray, extent: np.ndarray) -> np.ndarray:
    return ((points >= 0) & (points <= extent)).all(-1).sum(-1)


def draw(sources: Sequence[Labelled], random: Generator) -> tuple[np.ndarray, np.ndarray]:
    """A picture of `SIDE` × `SIDE`, and its faces."""
    picture: np.ndarray = np.empty((SIDE, SIDE, 3), np.uint8)
    found = [np.empty(0, FACE)]
    across, down = ([0, *random.integers(56, SIDE - 56, int(random.random() < 0.4)), SIDE] for _ in range(2))
    for left, right in pairwise(across):
        for top, bottom in pairwise(down):
            tile, size, kind = picture[top:bottom, left:right], (right - left, bottom - top), random.random()
            source = sources[int(random.integers(len(sources)))]
            if kind < 0.28:
                tile[...] = _clutter(*size, random) if kind < 0.06 else _faceless(source, *size, random)
                continue
            tile[...], faces = _view(source, *size, random)
            faces["points"] += (left, top)
            found.append(faces)
    if random.random() < 0.35:  # dim rooms, burnt-out faces, washed-out prints and black-and-white photos
        gain = augment.log_uniform(random, 0.2, 1) if random.random() < 0.55 else random.uniform(1.2, 2.1)
        lift = random.choice([0, random.uniform(0, 255 * max(0, 1 - gain))])
        picture = augment.recolour(picture, gain, lift, random.choice([0, 0.5, 1, 1]))
    if random.random() < 0.1:
        picture = cv2.GaussianBlur(picture, (0, 0), random.uniform(1, 2.5))
    return augment.through_camera(picture, random) if random.random() < 0.6 else picture, np.concatenate(found)
