"""Whole camera frames of both classes, from bona fide pictures alone.

Both classes have the same people, rooms, face sizes and cameras, so that only the recapture tells them apart.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from edgefr_export.augment import as_bytes, log_uniform, random_colour
from edgefr_export.pad.faces import Sample
from edgefr_export.pad.lens import Scene, through_webcam, through_wide_lens
from edgefr_export.pad.recapture import recapture
from edgefr_export.pad.rooms import Size, room, with_frame_around
from edgefr_export.pad.staging import CutOut, Shot, cut_from_backdrop, place_face, stage

_HEIGHT = 288  # of a frame: the smallest face's crop is still about as large as a model's input
_FRAME_SHARE = 0.2  # of the people, where there are both frames and other faces
_WIDE_LENS_SHARE = 0.15
_FRAMED_SHARE = 0.4  # of people, who stand before a doorway or the like
_UNSTAGED_SHARE = 0.06  # of studio portraits, which keep their backdrop: a gate may have a plain one too


@functools.lru_cache(256)
def _cut_out(sample: Sample) -> CutOut | None:
    return cut_from_backdrop(sample.load())


def reframe(shot: Shot, random: Generator, extent: tuple[float, float]) -> Shot:
    """A random window, `extent` face sizes across, with the face at most 56 to 110 pixels wide."""
    picture, box = shot
    whole = np.array(picture.shape[1::-1])
    size = np.minimum(box[2:] * log_uniform(random, *extent) * random.uniform(0.9, 1.15, 2), whole)
    corner = (box[:2] + box[2:] / 2 - size / 2 + random.normal(0, 0.1, 2) * (size - box[2:])).clip(0, whole - size)
    (left, top), (width, height) = corner.astype(int), np.maximum(size, 8).astype(int)
    window = picture[top : top + height, left : left + width]
    if (scale := min(1, random.uniform(56, 110) / box[2], 600 / size.max())) < 0.9:
        window = cv2.resize(window, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return window, (box - [left, top, 0, 0]) * (window.shape[1] / width)


@dataclass(frozen=True)
class Simulation:
    faces: Sequence[Sample]  # any bona fide pictures. Those with a plain backdrop are put into rooms
    frames: Sequence[Sample] = ()  # a camera's own bona fide frames, which stay in their room
    panoramas: Sequence[Path] = ()

    def _person(self, size: Size, width: float, random: Generator, well_lit: bool) -> Shot:
        samples = self.faces if self.faces and not (self.frames and random.random() < _FRAME_SHARE) else self.frames
        sample = samples[int(random.integers(len(samples)))]
        if samples is self.frames or random.random() < _UNSTAGED_SHARE or (person := _cut_out(sample)) is None:
            return reframe(sample.load(), random, (2, 5))
        box = place_face(size, width, person.box[3] / person.box[2] * random.uniform(0.9, 1.05), random)
        behind = room(size, self.panoramas, random)
        if well_lit and random.random() < 0.35:  # a photographer's lens, or a studio's backdrop
            behind = cv2.GaussianBlur(behind, (0, 0), random.uniform(2, 5))
            if random.random() < 0.5:
                behind = 0.1 * behind + random_colour(random, 150, 235, 0.06).astype(np.float32)
        elif random.random() < _FRAMED_SHARE:
            for _ in range(random.choice([1, 1, 2, 3])):
                behind = with_frame_around(behind, box, self.panoramas, random)
        for _ in range(random.integers(1, 4)) if random.random() < 0.15 else ():  # a queue, often seen from above
            if other := _cut_out(samples[int(random.integers(len(samples)))]):
                corner = box[:2] + box[2:] * random.uniform([-1.8, -1.6], [2, 0.3])
                place = np.concatenate([corner, box[2:] * random.uniform(0.35, 0.85)])
                behind = stage(other, behind, place, random, well_lit, nearest=False).astype(np.float32)
        return stage(person, behind, box, random, well_lit), box

    def _behind_a_carrier(self, size: Size, random: Generator) -> np.ndarray:
        """Whoever holds it, or only their chest, or an empty room."""
        kind = random.random()
        if kind < 0.35:
            return cv2.resize(self._person(size, random.uniform(60, 120), random, False)[0], size)
        empty = room(size, self.panoramas, random)
        if kind < 0.6 and self.faces and (holder := _cut_out(self.faces[int(random.integers(len(self.faces)))])):
            extent = random.uniform(80, 150) * np.array([1, 1.3])
            corner = np.array([size[0] * random.uniform(0.3, 0.7), 0]) - extent * [0.5, random.uniform(0.7, 1.4)]
            return stage(holder, empty, np.concatenate([corner, extent]), random, True, nearest=False)
        return as_bytes(empty)

    def frame(self, attack: bool, random: Generator) -> Scene:
        """A new frame, as a camera would give it."""
        size = int(_HEIGHT * random.choice([4 / 3, 4 / 3, 4 / 3, 16 / 9, 16 / 9, 3 / 4])), _HEIGHT
        width = min(size) * log_uniform(random, 0.16, 0.52)
        if attack:
            photo = self._person((360, 400), random.uniform(65, 110), random, random.random() < 0.8)
            scene = recapture(photo, self._behind_a_carrier(size, random), width, random)
        else:
            picture, box = self._person(size, width, random, random.random() < 0.15)
            scene = Scene(picture, box, np.zeros(picture.shape[:2], np.float32))
        if random.random() < _WIDE_LENS_SHARE:
            scene = through_wide_lens(scene, random)
        return scene._replace(picture=through_webcam(scene.picture, random))
