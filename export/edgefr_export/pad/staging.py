"""Studio portraits, put into rooms: with other looks, other light, and the perspective of a nearby camera.

A few dozen portraits on one backdrop would teach a model only that backdrop. A box is (left, top, width, height).
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from edgefr_export.augment import as_bytes, log_uniform, smooth_field
from edgefr_export.pad.looks import face_units, restyled

Shot = tuple[np.ndarray, np.ndarray]  # a picture and its face's box

_FACE_WIDTH = 120  # pixels, in a cut-out
_REPEATED_ROWS = 10
_PLAIN = 2.5  # grey levels by which a plain backdrop typically differs from a smooth surface


@dataclass(frozen=True)
class CutOut:
    """A person without the backdrop."""

    layers: np.ndarray  # (height, width, 5) of float32: blue, green, red, opacity, and how much is clothing
    box: np.ndarray


def _backdrop(picture: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """The smooth surface that fits what is beside and above the head, or None if that is not plain."""
    y, x = np.mgrid[: picture.shape[0], : picture.shape[1]].astype(np.float32)
    beside = (np.abs(x - box[0] - box[2] / 2) > 0.95 * box[2]) & (y < box[1] + 1.1 * box[3])
    known = (beside | (y < box[1] - 0.45 * box[3]))[::4, ::4]
    if known.mean() < 0.15:
        return None
    x, y = x / x.max() - 0.5, y / y.max() - 0.5
    terms = np.dstack([x**i * y**j for i, j in ((0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (0, 1), (0, 2), (1, 1))])
    rows, colours = terms[::4, ::4][known], picture[::4, ::4][known]
    kept = np.ones(len(rows), bool)
    for _ in range(3):  # hair that strays into the region is dropped from the fit
        fit = np.linalg.lstsq(rows[kept], colours[kept], rcond=None)[0]
        errors = np.abs(rows @ fit - colours).max(1)
        kept = errors <= 3 * np.median(errors) + 1
    return terms @ fit if np.median(errors) < _PLAIN else None


def cut_from_backdrop(shot: Shot) -> CutOut | None:
    """The person in a portrait with a plain backdrop, and None for any other picture."""
    scale = _FACE_WIDTH / shot[1][2]
    if scale > 1:
        return None
    picture = cv2.resize(shot[0], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA).astype(np.float32)
    box = shot[1] * scale
    if (backdrop := _backdrop(picture, box)) is None:
        return None
    difference = picture - backdrop
    distance, rows = np.abs(difference).max(2), np.arange(len(picture))[:, None]
    low = rows > box[1] + box[3]
    differs = (distance > 30) | (low & ((difference.max(2) > 9) | (np.ptp(difference, axis=2) > 9)))
    solid = cv2.morphologyEx(differs.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    labels = cv2.connectedComponents(cv2.morphologyEx(solid, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)))[1]
    person = labels == np.bincount(labels[labels > 0], minlength=1).argmax()
    person |= np.maximum.accumulate(person & (rows > box[1] + 1.15 * box[3]))  # all that is under the shoulders
    outlines = cv2.findContours(person.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    filled = cv2.drawContours(np.zeros_like(solid), outlines, -1, (1,), -1)
    core = cv2.GaussianBlur(cv2.erode(filled, np.ones((4, 4), np.uint8)).astype(np.float32), (0, 0), 0.9)
    opacity = np.maximum(core, ((distance - 25) / 130).clip(0, 1) * cv2.dilate(filled, np.ones((13, 13), np.uint8)))
    # Hair is mixed with the backdrop, which would leave a pale fringe in a dark room.
    colour = (backdrop + difference / np.maximum(opacity, 0.3)[..., None]).clip(0, 255)
    pale = low & (picture[..., 2] - picture[..., 0] < 14) & (picture.min(2) > 120)
    clothing = cv2.GaussianBlur(cv2.dilate(pale.astype(np.float32), np.ones((3, 3), np.uint8)), (0, 0), 0.8)
    return CutOut(np.dstack([colour, opacity, clothing]).astype(np.float32), box)


def _places(person: CutOut, size: tuple[int, int], box: np.ndarray, random: Generator) -> np.ndarray:
    """For each pixel of the frame, where it lies in the cut-out."""
    x, y = np.meshgrid(*((np.arange(48) + 0.5) * side / 48 for side in size))
    x, y = (x - box[0] - box[2] / 2) / box[2], (y - box[1] - box[3] / 2) / box[3] * person.box[3] / person.box[2]
    # The head leans more than the shoulders.
    roll = np.clip(0.09 * random.standard_t(4), -0.45, 0.45) * (1.2 - y).clip(0.2, 1)
    x, y = (x + roll * y) * random.choice([-1, 1]), y - roll * x
    # What is nearest to the camera, the middle of the face, grows and moves most as the head turns.
    nearness, bulge = np.exp(-(x**2 + (y / 1.3) ** 2) / 0.2), random.uniform(0, 0.22)
    turn = random.normal(0, 0.06, 2)
    x, y = x * (1 - bulge * nearness) + turn[0] * nearness, y * (1 - bulge * nearness) + turn[1] * nearness
    y += random.uniform(0, 0.35) * ((y - 0.65) / 0.3).clip(0, 1)  # shoulders hide the neck
    x *= 1 - random.uniform(0, 0.25) * ((y - 0.7) / 0.7).clip(0, 1)
    centre = person.box[:2] + person.box[2:] / 2
    places = cv2.resize((np.dstack([x, y]) * person.box[2] + centre).astype(np.float32), size)
    # Under the portrait's lower edge its last rows repeat to and fro, since one row drawn out would be streaks.
    under = (places[..., 1] - (len(person.layers) - 1)).clip(0)
    places[..., 1] -= under + _REPEATED_ROWS - np.abs(under % (2 * _REPEATED_ROWS) - _REPEATED_ROWS)
    return places


def draw_limb(scene: np.ndarray, ends: np.ndarray, thickness: float, colour: np.ndarray) -> None:
    """A finger or an arm between two points, darker towards its edges."""
    for share, light in ((1, 0.6), (0.85, 0.78), (0.65, 0.92), (0.4, 1)):
        cv2.polylines(scene, [ends.astype(np.int32)], False, (colour * light).tolist(), max(1, int(thickness * share)))


def _raise_hand(scene: np.ndarray, box: np.ndarray, random: Generator) -> None:
    """People touch their faces, so fingers alone must not mean that something is held."""
    unit, centre = box[2], box[:2] + box[2:] / 2
    skin = scene[int(centre[1]) : int(centre[1] + unit / 4), int(centre[0] - unit / 4) : int(centre[0] + unit / 4)]
    colour, side = np.array(cv2.mean(skin)[:3]), random.choice([-1, 1])
    palm = centre + unit * np.array([side * random.uniform(0.5, 1), random.uniform(-0.2, 1)])
    draw_limb(scene, np.array([palm, palm + unit * np.array([side * random.uniform(0, 1), 2.5])]), 0.5 * unit, colour)
    for angle in random.normal(0.5, 0.3) + np.linspace(-0.4, 0.4, 4):
        reach = unit * np.array([-side * np.sin(angle), -np.cos(angle)])
        draw_limb(scene, palm + np.outer([0.2, random.uniform(0.45, 0.7)], reach), 0.13 * unit, colour)


def place_face(size: tuple[int, int], width: float, aspect: float, random: Generator) -> np.ndarray:
    """A box of this width, somewhere about the middle of a frame."""
    extent = np.array([width, width * aspect])
    return np.concatenate([(size - extent) * random.normal([0.5, 0.58], 0.2).clip(0.08, 0.95), extent])


def _against_the_light(scene: np.ndarray, behind: np.ndarray, random: Generator) -> np.ndarray:
    """A window or a lamp burns out part of the room, and its flare washes over the person."""
    lamp = (smooth_field(scene.shape, random, 3)[..., 0] - random.uniform(-0.5, 0.8)).clip(0, 1) * behind
    small = cv2.resize(lamp, None, fx=0.125, fy=0.125)
    flare = cv2.resize(cv2.GaussianBlur(small, (0, 0), random.uniform(1.5, 6)), scene.shape[1::-1])
    added = random.uniform(60, 200) * lamp + random.uniform(40, 200) * flare
    return scene + cv2.merge([added * gain for gain in (random.uniform(0.95, 1.25), 1, random.uniform(0.85, 1.05))])


def _light(shape: tuple[int, ...], box: np.ndarray, well_lit: bool, random: Generator) -> np.ndarray:
    """How much light of each colour falls on the person: (height, width, 3)."""
    coarse = shape[0] // 3, shape[1] // 3
    x, y = face_units(coarse, box / 3)
    slope = random.normal(0, 0.12 if well_lit else 0.3, 2).tolist()
    light = np.exp(slope[0] * np.tanh(2.5 * x) + slope[1] * np.tanh(1.6 * y))[..., None] * np.ones(3, np.float32)
    light *= 1 + 0.06 * smooth_field(coarse, random, 10)
    if random.random() < (0.1 if well_lit else 0.3):  # the sun or a window, from one side
        side = x * random.choice([-1, 1]).item() + random.normal(0, 0.3) * y + 0.3 * y.clip(-0.7, 0.7) ** 2
        side = side + 0.07 * smooth_field(coarse, random, 14)[..., 0] - random.uniform(-0.1, 0.4)
        lit = (0.5 + side * log_uniform(random, 2.5, 15)).clip(0, 1)[..., None]
        cool = random.normal(0.05, 0.12)
        lamp = np.exp(np.array([cool, 0, -cool], np.float32)) * random.uniform(0.6, 2)
        light *= random.uniform(0.4, 0.9) + lit * lamp
    return cv2.resize(light, shape[1::-1])


def stage(
    person: CutOut, room: np.ndarray, box: np.ndarray, random: Generator, well_lit: bool, nearest: bool = True
) -> np.ndarray:
    """The person in `room`, with the face in `box`. Unless `well_lit`, the light may be dim, hard or from behind.

    Only the `nearest` person of a scene raises a hand, or stands in the lens's flare.
    """
    dressed = restyled(person.layers, person.box, random)
    if box[2] < 0.7 * _FACE_WIDTH:
        dressed = cv2.GaussianBlur(dressed, (0, 0), 0.35 * _FACE_WIDTH / box[2])
    dressed[0, :, 3] = 0  # hair that touches the top must not be drawn out upwards, as the body is downwards
    places = _places(person, (room.shape[1], room.shape[0]), box, random)
    moved = cv2.remap(dressed, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    ambient = room[::8, ::8].clip(1, 255).mean((0, 1))
    tint = (ambient / ambient.mean()) ** 0.2 * np.exp(random.normal(0, 0.03, 3))
    level = random.uniform(0.8, 1.25) if well_lit else log_uniform(random, 0.35, 1.5)
    saturation = random.uniform(0.85, 1.3) if well_lit else random.uniform(0.55, 1.15)
    mix = (saturation * np.eye(3) + (1 - saturation) / 3) * (level * tint)[:, None]
    lit = cv2.transform(moved, np.column_stack([mix, np.zeros(3)])) * _light(room.shape, box, well_lit, random)
    opacity = np.ascontiguousarray(moved[..., 3])
    if random.random() < 0.3:  # the person's shadow on a wall
        shadow = np.roll(cv2.blur(opacity[::4, ::4], (7, 7)), random.integers(-6, 7, 2), (0, 1))
        room = room * cv2.resize(1 - random.uniform(0.1, 0.5) * shadow, room.shape[1::-1])[..., None]
    scene = cv2.blendLinear(lit, room, opacity, 1 - opacity)
    for _ in range(random.integers(1, 3)) if nearest and random.random() < 0.12 else ():
        _raise_hand(scene, box, random)
    if nearest and not well_lit and random.random() < 0.35:
        scene = _against_the_light(scene, 1 - opacity, random)
    return as_bytes(scene)
