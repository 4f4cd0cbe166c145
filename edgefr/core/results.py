"""Frozen results. Coordinates are pixels from the top left corner of the upright picture."""

from __future__ import annotations

import dataclasses
import enum
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import numpy as np


class Result:
    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON. Pictures and embeddings, which `repr` leaves out too, are left out."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {item.name: _plain(getattr(self, item.name)) for item in fields if item.repr}


def _plain(value: Any) -> Any:
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.value if isinstance(value, enum.Enum) else value


Timings = dict[str, float]  # milliseconds, by stage


@contextmanager
def stopwatch(timings: Timings, stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    timings[stage] = timings.get(stage, 0) + 1000 * (time.perf_counter() - start)


class TextEnum(str, enum.Enum):
    def __str__(self) -> str:
        return self.value


class Prompt(TextEnum):
    """What the traveller is told. None of these reveals a score or a suspected attack."""

    LOOK_AT_CAMERA = "Look at the camera"
    MOVE_CLOSER = "Move closer"
    STEP_BACK = "Step back"
    MOVE_TO_CENTRE = "Move to the centre"
    FACE_FORWARD = "Turn to face the camera"
    MORE_LIGHT = "Step into the light"
    LESS_LIGHT = "Step out of the bright light"
    TURN_HEAD = "Turn your head slowly to one side"
    HEAD_UPRIGHT = "Hold your head upright"
    UNCOVER_FACE = "Uncover your face"
    HOLD_STILL = "Hold still"
    ONE_PERSON = "One person at a time"
    KEEP_LOOKING = "Keep looking at the camera"
    PROCEED = "Please go ahead"
    WAIT_FOR_OFFICER = "Please wait for an officer"
    TRY_AGAIN = "Please try again"


class Outcome(TextEnum):
    """How a transaction ended. Each member equals its value as text."""

    ACCEPT = "accept"
    REJECT = "reject"
    REFER = "refer"
    RETRY = "retry"
    ERROR = "error"

    @property
    def flagged(self) -> bool:
        """True for `reject` and `refer`."""
        return self in (Outcome.REJECT, Outcome.REFER)

    @property
    def prompt(self) -> Prompt:
        """What the traveller is told, which is the same for `reject`, `refer` and `error`."""
        return {Outcome.ACCEPT: Prompt.PROCEED, Outcome.RETRY: Prompt.TRY_AGAIN}.get(self, Prompt.WAIT_FOR_OFFICER)


class Origin(TypedDict):
    """What every result names: the pack and the backend that gave it."""

    pack: str
    backend: str


Presence = Literal["scene", "movement", "head_turn", "not_checked"]
Place = Literal["in_zone", "too_far", "outside_zone"]


@dataclass(frozen=True)
class Face(Result):
    """The face that was chosen in a picture."""

    box: tuple[float, float, float, float]  # left, top, width, height
    landmarks: tuple[tuple[float, float], ...]  # eyes, nose, corners of the mouth; picture-left first
    score: float  # the detector's confidence, from 0 to 1
    count: int  # faces in the picture, this one included
    rival: float  # the width of the widest other face in the capture zone, over this one's
    place: Place = "in_zone"  # in_zone, too_far or outside_zone

    @property
    def centre(self) -> tuple[float, float]:
        """The middle of the box, as x and y."""
        left, top, width, height = self.box
        return left + width / 2, top + height / 2


@dataclass(frozen=True)
class Quality(Result):
    """Whether a frame's face is good enough to judge."""

    width: float  # of the face, in pixels
    inside: float  # the share of the face's box that is in the frame
    turn: float  # the nose's sideways offset from the eyes and mouth, over the eye-to-mouth distance
    brightness: float  # mean grey level of the face
    sharpness: float  # the deviation of its second differences, over its own deviation
    problems: tuple[str, ...]  # such as too_small or blurred; empty for a usable frame
    crowded: bool  # a second face of similar size is in the capture zone


@dataclass(frozen=True)
class Analysis(Result):
    """One frame through every stage. With no face, `face` and all that follows from it are `None`."""

    pack: str
    backend: str
    face: Face | None = None
    quality: Quality | None = None
    attack_score: float | None = None  # 0 is bona fide, 1 an attack
    embedding: np.ndarray | None = field(default=None, repr=False, compare=False)  # unit length
    crop: np.ndarray | None = field(default=None, repr=False, compare=False)  # the aligned face
    pad_crops: tuple[np.ndarray, ...] = field(default=(), repr=False, compare=False)  # one for each PAD model
    pad_scores: tuple[float, ...] = field(default=(), repr=False, compare=False)  # their own attack scores
    timings: Timings = field(default_factory=dict, repr=False, compare=False)
    glance: np.ndarray | None = field(default=None, repr=False, compare=False)  # the whole frame, small and grey
    glance_scale: float = field(default=1, repr=False, compare=False)  # its pixels for each of the frame's
    bystanders: tuple[Face, ...] = field(default=(), repr=False, compare=False)  # all faces, if none is in the zone


@dataclass(frozen=True)
class Comparison(Result):
    """Two photos' match score. `threshold` and `match` are `None` for an embedder that has not been calibrated."""

    score: float  # cosine similarity
    threshold: float | None
    match: bool | None
    pack: str
    backend: str
    fmr: float | None = None  # the false match rate at this score, for a pack from `edgefr calibrate`
    fmr_is_bound: bool = False  # the score is past all of the calibration's impostors, so `fmr` is an upper bound


@dataclass(frozen=True)
class PadResult(Result):
    """A source's attack score. `threshold` and `attack` are `None` for a PAD model that has not been calibrated."""

    attack_score: float  # the mean over the frames with a face that PAD can judge
    threshold: float | None
    attack: bool | None
    frames: int
    frames_used: int
    pack: str
    backend: str
