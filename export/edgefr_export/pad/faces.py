"""From labelled presentations to frames with a face's box, found by the runtime's own detector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from edgefr.core.errors import InputError
from edgefr.engine.pipeline import Pipeline
from edgefr.media.images import load_image
from edgefr.tools.evaluate.pad_lists import (
    FRAMES_PER_VIDEO,
    Presentation,
    check_apart,
    is_video,
    media_files,
    subject_key,
    video_of,
)

LISTED_SHARE = 0.35  # of each class, where other faces or simulated frames fill the rest
_WINDOW = 4.5  # face sizes kept around a video frame's face: more than any PAD crop, with its jitter


@dataclass(frozen=True, slots=True)
class Sample:
    path: Path  # an image
    box: tuple[float, ...]
    attack: bool

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        return load_image(self.path), np.array(self.box)


@dataclass(frozen=True)
class PadData:
    train: Sequence[Presentation]
    held_out: Sequence[Presentation]  # stops the training and sets the threshold
    faces: Sequence[Path] = ()
    simulate: bool = False
    teacher: bool = False
    samples: int | None = None  # in an epoch; by default twice the larger class
    panoramas: Sequence[Path] = ()  # rooms for the simulation
    reuse: bool = False  # the same samples in every epoch, as a network with fixed tokens always has
    bona_fide_weight: float = 1
    listed_share: float = LISTED_SHARE

    def __post_init__(self) -> None:
        if not 0 < self.bona_fide_weight < math.inf:
            raise InputError(f"expected a bona fide weight over 0, got {self.bona_fide_weight}")
        if not (self.train or (self.faces and self.simulate)):
            raise InputError("expected a list to train on, or else both --faces and --simulate")
        check_apart(self.train, self.held_out)


def find_faces(pipeline: Pipeline, items: Sequence[Presentation], scratch: Path) -> tuple[list[Sample], int]:
    """The samples, and how many frames had no face. Frames of videos are written to `scratch`, losslessly."""
    samples: list[Sample] = []
    missed = 0
    for item in tqdm(items, "finding faces", leave=False, disable=None):
        for frame in item.frames():
            face, path = pipeline.locate(frame), item.path
            if face is None:
                missed += 1
                continue
            box = np.array(face.box)
            if is_video(path):
                left, top = np.maximum(box[:2] - _WINDOW * box[2:], 0).astype(int)
                right, bottom = (box[:2] + (1 + _WINDOW) * box[2:]).astype(int)
                path, box = scratch / f"{id(item)}-{len(samples)}.png", box - [left, top, 0, 0]
                path.write_bytes(cv2.imencode(".png", frame[top:bottom, left:right])[1].tobytes())
            samples.append(Sample(path, tuple(box.tolist()), item.attack))
    return samples, missed


def read_faces(folders: Sequence[Path]) -> list[Presentation]:
    """Bona fide pictures from elsewhere. A subject is a file's name up to the last underscore."""
    files = [path for folder in folders for path in media_files(folder)]
    return [Presentation(path, False, "", video_of(path), video_of(path), str(path)) for path in files]


def split(items: Sequence[Presentation], share: float, seed: int) -> tuple[list[Presentation], list[Presentation]]:
    """The rest, and about `share` of each class. Subjects stay whole, or videos where there are no subjects."""
    groups: dict[str, list[Presentation]] = {}
    for item in items:
        groups.setdefault(f"subject {subject_key(item.subject)}" if item.subject else item.video, []).append(item)
    order = np.random.default_rng(seed).permutation(list(groups)).tolist()
    classes = {key: {item.attack for item in group} for key, group in groups.items()}
    spare = {attack: sum(attack in held for held in classes.values()) for attack in {item.attack for item in items}}
    wanted = {attack: max(1, round(share * count)) for attack, count in spare.items()}
    taken = set()
    for key in order:
        if any(wanted[attack] > 0 for attack in classes[key]) and all(spare[attack] > 1 for attack in classes[key]):
            taken.add(key)
            for attack in classes[key]:
                wanted[attack] -= 1
                spare[attack] -= 1
    rest, held = (
        [item for key, group in groups.items() if (key in taken) == side for item in group] for side in (False, True)
    )
    if {item.attack for item in held} != set(spare):
        raise InputError("too few subjects (or videos, where none are named) to hold some of each class out: add more")
    return rest, held


def thin(items: Sequence[Presentation], frames: int) -> list[Presentation]:
    """Evenly spaced files of each species and of the bona fide, with about this many frames in all at most."""
    kinds: dict[str, list[Presentation]] = {}
    for item in items:
        kinds.setdefault(item.species, []).append(item)
    kept = []
    for members in kinds.values():
        total = sum(FRAMES_PER_VIDEO if is_video(item.path) else 1 for item in members)
        count = min(len(members), math.ceil(len(members) * frames / len(kinds) / total))
        kept += [members[index * len(members) // count] for index in range(count)]
    return kept
