"""How a person looks: skin, beard, clothes, glasses and headwear. None of it may depend on the class."""

from __future__ import annotations

import string

import cv2
import numpy as np
from numpy.random import Generator

from edgefr_export.augment import log_uniform, noise_like, random_colour, smooth_field

DARKENED_SHARE = 0.4  # of people: the portraits are mostly of pale faces
_DARKEST = 55  # the cheeks' red, in grey levels


def words(random: Generator) -> str:
    return "".join(random.choice(list(string.ascii_letters + " " * 10), random.integers(4, 28)))


def face_units(shape: tuple[int, ...], box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's and each row's place, as a row and a column. The face's box is from −0.5 to 0.5 in both."""
    x, y = ((np.arange(shape[1 - i], dtype=np.float32) - float(box[i])) / float(box[2 + i]) - 0.5 for i in range(2))
    return x[None], y[:, None]


def _oval(x: np.ndarray, y: np.ndarray, across: float, down: float, sharpness: float = 30) -> np.ndarray:
    return ((1 - np.sqrt((x / across) ** 2 + (y / down) ** 2)) * sharpness).clip(0, 1)


def darken_skin(colour: np.ndarray, box: np.ndarray, random: Generator) -> np.ndarray:
    """A darker and browner skin. Highlights are the lamp's own light, so they darken less."""
    left, top, width, height = box.astype(int).tolist()
    cheeks = colour[top + height // 2 : top + 2 * height // 3, left + width // 5 : left + 4 * width // 5]
    level = float(cheeks[..., 2].mean()) + 1
    gain = min(1, random.uniform(_DARKEST, 150) / level)
    brown = gain ** np.array([random.uniform(1, 1.35), random.uniform(1.05, 1.18), 1], np.float32)
    shine = (colour[..., :1] - float(np.percentile(cheeks[..., 0], 65))).clip(0) * random.uniform(0.3, 1) * (1 - gain)
    return colour * brown + shine


def _cloth(shape: tuple[int, ...], random: Generator) -> np.ndarray:
    """Often dark, and sometimes with stripes, checks or a print."""
    lightest = 60 if random.random() < 0.35 else 240
    cloth = random_colour(random, 12, lightest, 0.5 if random.random() < 0.5 else 0.1).astype(np.float32)
    if random.random() < 0.3:
        y, x = (np.arange(side, dtype=np.float32) for side in shape[:2])
        waves = np.sin(x * random.uniform(0, 0.8)) + np.sin(y * random.uniform(0, 0.8))[:, None]
        pattern = waves[..., None] if random.random() < 0.5 else smooth_field(shape, random, 24)
        cloth = cloth + (pattern - 0.4).clip(0, 1) * (random_colour(random, 20, 240, 0.3) - cloth).astype(np.float32)
    return cloth * (1 + 0.1 * smooth_field(shape, random, 9))


def _wear(picture: np.ndarray, colour: np.ndarray, cover: np.ndarray) -> None:
    """Draws over the person, and may add to their outline."""
    worn = cv2.merge([*cv2.split(colour.astype(np.float32)), np.ones(picture.shape[:2], np.float32)])
    cover = cover.astype(np.float32)
    picture[:] = cv2.blendLinear(worn, picture, cover, 1 - cover)


def _dress(body: np.ndarray, worn: np.ndarray, box: np.ndarray, random: Generator) -> None:
    """`body` is the colour from the chin down, and `worn` how much of it is the portrait's own white shirt."""
    width, middle = float(box[2]), float(box[0] + box[2] / 2)
    y, x = (np.arange(side, dtype=np.float32) for side in worn.shape)
    depth = min(random.uniform(0.1, 0.65) * width, len(y) - 6)
    away = np.abs(x - middle) / (random.uniform(0.4, 0.55) * width)
    neckline = np.maximum(depth * (1 - 0.8 * away ** random.uniform(1, 2.5)), 0.2 * depth)
    cover = np.maximum(worn, ((y[:, None] - neckline) / 2).clip(0, 1))[..., None]
    cloth = _cloth(body.shape, random)
    if random.random() < 0.3:  # an open jacket
        outside = (away - random.uniform(0.5, 1.2) + y[:, None] * random.uniform(0, 0.006)) > 0
        cloth = np.where(outside[..., None], _cloth(body.shape, random), cloth)
    elif random.random() < 0.25:
        place = int(middle - random.uniform(0.3, 0.8) * width), int(depth + random.uniform(0.2, 0.6) * width)
        lettering = np.zeros(worn.shape, np.uint8)
        cv2.putText(lettering, words(random)[:9], place, cv2.FONT_HERSHEY_SIMPLEX, random.uniform(0.5, 1.2), (1,), 2)
        cloth[lettering > 0] = random_colour(random, 20, 250, 0.3)
    folds = 1 + worn[..., None] * ((body[..., 1:2].clip(0, 255) / 245) ** 2 - 1)
    body += cover * (cloth * folds - body)


def _add_beard(picture: np.ndarray, box: np.ndarray, random: Generator) -> None:
    x, y = face_units(picture.shape, box)
    jaw = _oval(x, y - 0.05, 0.53, random.uniform(0.5, 0.58), 8)
    below_cheeks = ((y - 0.16 + random.uniform(0, 0.7) * x**2) * 12).clip(0, 1)
    hairs = (
        jaw * below_cheeks * (1 - _oval(x, y - 0.27, 0.2, 0.08, 3)) * (1 + 0.2 * noise_like(picture, random)[..., 0])
    )
    picture[..., :3] *= (1 - random.uniform(0.4, 0.85) * hairs.clip(0, 1))[..., None]


def _add_glasses(picture: np.ndarray, box: np.ndarray, random: Generator) -> None:
    left, top, width, height = box.tolist()
    rim, thickness = [*random_colour(random, 10, 90, 0.1).tolist(), 1], int(random.integers(1, 5))
    eyes, lens = top + 0.4 * height, (0.38 * width, random.uniform(0.2, 0.33) * width)
    glint = random.normal(0, 0.04 * width, 2) if random.random() < 0.3 else None
    for across in (0.27, 0.73):
        centre = np.array([left + across * width, eyes])
        cv2.ellipse(picture, (centre.tolist(), lens, 0), rim, thickness)
        if glint is not None:  # the kiosk's own screen
            cv2.ellipse(picture, ((centre + glint).tolist(), (0.12 * width, 0.07 * width), 0), (250, 220, 190, 1), -1)


def add_headwear(picture: np.ndarray, box: np.ndarray, random: Generator) -> None:
    """A hood or headscarf, a woollen hat, a cap, a hat with a brim, or headphones."""
    x, y = face_units(picture.shape, box)
    kind = random.choice(["hood", "wool", "cap", "brim", "headphones"], p=[0.35, 0.17, 0.23, 0.1, 0.15])
    across, brow = random.uniform(0.6, 0.78), random.uniform(-0.42, -0.25)
    cloth = _cloth(picture.shape, random) * (1.1 - 0.5 * x**2).clip(0.4)[..., None]
    if kind == "hood":
        opening = random.uniform(0.47, 0.62), random.uniform(0.48, 0.66)
        outline = np.maximum(_oval(x, y, across + 0.08, random.uniform(0.72, 0.9)), _oval(x, y - 0.7, 0.95, 0.4))
        shadow = outline * (1 - _oval(x, y - 0.04, *opening, random.uniform(2, 8)))
        picture[..., :3] *= (1 - 0.7 * shadow)[..., None]
        cover = outline * (1 - _oval(x, y - 0.04, *opening))
    elif kind == "headphones":
        band = _oval(x, y + 0.05, across + 0.04, 0.74) * (1 - _oval(x, y + 0.05, across - 0.05, 0.66)) * (y < 0)
        cover = np.maximum(band, _oval(np.abs(x) - 0.58, y, 0.15, 0.22, 10))
        cloth = cloth * 0.3
    else:
        edge = brow + random.uniform(0, 0.4) * x**2
        cover = _oval(x, y - brow, across, random.uniform(0.42, 0.62)) * ((edge - y) * 60).clip(0, 1)
        if kind != "wool":
            reach = across * (random.uniform(1.2, 1.6) if kind == "brim" else 0.95)
            cover = np.maximum(cover, _oval(x, y - edge + 0.04, reach, random.uniform(0.06, 0.13), 8))
            shadow = ((edge + random.uniform(0.15, 0.4) - y) * 8).clip(0, 1)
            picture[..., :3] *= (1 - random.uniform(0.2, 0.65) * shadow)[..., None]
    _wear(picture, cloth, cover)


def _add_long_hair(picture: np.ndarray, box: np.ndarray, random: Generator) -> None:
    """Dark, and behind the face and the shoulders."""
    x, y = face_units(picture.shape, box)
    x = x + 0.03 * smooth_field(picture.shape, random, 8)[..., 0]
    outline = _oval(x, (y + 0.1).clip(None, 0), random.uniform(0.62, 0.8), 0.58, 14)
    strands = 1 + 0.25 * cv2.resize(noise_like(picture, random)[:6, ::2, 0], picture.shape[1::-1])
    hair = strands[..., None] * np.array([0.85, 0.9, 1], np.float32) * log_uniform(random, 12, 60)
    _wear(picture, hair, outline * ((random.uniform(0.5, 1.1) - y) * 8).clip(0, 1) * (1 - picture[..., 3]))


def restyled(layers: np.ndarray, box: np.ndarray, random: Generator) -> np.ndarray:
    """Colour and opacity, from a cut-out's layers."""
    picture, chin = layers[..., :4].copy(), min(int(box[1] + box[3]), len(layers) - 2)
    if random.random() < DARKENED_SHARE:
        picture[..., :3] += (1 - layers[..., 4:]) * (darken_skin(layers[..., :3], box, random) - layers[..., :3])
    _dress(picture[chin:, :, :3], layers[chin:, :, 4], box, random)
    for share, add in ((0.15, _add_beard), (0.12, _add_long_hair), (0.22, _add_glasses), (0.25, add_headwear)):
        if random.random() < share:
            add(picture, box, random)
    return picture
