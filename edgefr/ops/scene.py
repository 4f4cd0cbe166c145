"""Python's side of the two structs that change with every frame: `Scene` (kernels/scene.h) and `Face` (faces.h)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import get_args

import numpy as np

from edgefr import _native
from edgefr.core.errors import DeviceError
from edgefr.core.results import Face, Place
from edgefr.media.frames import Frame, Window
from edgefr.ops.device import Buffer, Device

SCENE, FACE = _native.layouts["scene"], _native.layouts["face"]
_PLACES = get_args(Place)  # Face::Place
_EVERYWHERE = (-math.inf, -math.inf, math.inf, math.inf)


@dataclass(frozen=True)
class View:
    """The part of a picture that the detector sees, and how it chooses among the faces there."""

    size: tuple[int, int]  # the detector's width and height
    origin: tuple[float, float]  # the point of the picture at its top left corner
    scale: float  # picture pixels for each of its own
    anchor: tuple[float, float]  # of the large faces, the one nearest this point is chosen
    large: float  # a face is large from this fraction of the widest one's width
    taps: int  # pixels that are read along each side of one of its own
    turn: float = 0  # clockwise, in degrees
    zone: tuple[float, float, float, float] = _EVERYWHERE  # a face counts if its centre is in here,
    narrowest: float = 0  # and it is at least this wide


def set_picture(device: Device, scene: Buffer, frame: Frame, window: Window | None = None) -> None:
    """Makes `frame` the picture that `scene` is sampled from. `window` is its part inside any black bars."""
    scene.host["picture"] = (device.place(frame.memory), frame.memory.size, *frame.layout)
    scene.host["window"] = window or (0, 0, frame.width, frame.height)


def set_view(scene: Buffer, view: View) -> None:
    turn = [round(function(math.radians(view.turn)), 12) for function in (math.cos, math.sin)]
    scene.host["view"] = (view.origin, view.scale, view.taps, turn, view.anchor, view.large, view.zone, view.narrowest)


def write_face(buffer: Buffer, face: Face) -> None:
    buffer.host[...] = (
        face.box,
        np.ravel(face.landmarks),
        face.score,
        face.rival,
        face.count,
        _PLACES.index(face.place),
    )


def read_face(buffer: Buffer) -> Face | None:
    count = buffer.host["count"]
    if count < 0:
        raise DeviceError("the detector gave an output that is not finite")
    return as_face(buffer.host) if count else None


def as_face(struct: np.ndarray) -> Face:
    box, landmarks, score, rival, count, place = struct.item()
    points = tuple(map(tuple, landmarks.reshape(5, 2).tolist()))
    return Face(tuple(box.tolist()), points, score, count, rival, _PLACES[place])
