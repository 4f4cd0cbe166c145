"""Finds the faces of a photo. A large JPEG is decoded only at the scale that its faces need."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from edgefr.core.errors import NoFaceError
from edgefr.core.results import Face
from edgefr.engine.pipeline import Pipeline
from edgefr.media.frames import Frame
from edgefr.media.images import decode_picture

_SEARCH_SIDE = 960  # the least long side at which a face is looked for
_FACE_PER_CROP = 1.4  # a face this many times as wide as its crop gives about 2×2 pixels to each of the crop's


class AlignedFace(NamedTuple):
    crop: np.ndarray
    width: float  # of the face, in the photo's own pixels


class _Decoded(NamedTuple):
    """A photo at one scale, and its main face there."""

    photo: Frame
    reduction: float
    face: Face
    crop: np.ndarray

    @property
    def main(self) -> AlignedFace:
        return AlignedFace(self.crop, self.face.box[2] * self.reduction)


def aligned_face(pipeline: Pipeline, photo: bytes | Frame, name: str) -> AlignedFace:
    """The main face of a photo, or of a photo's file."""
    return _decoded(pipeline, photo, name, _SEARCH_SIDE).main


def aligned_faces(pipeline: Pipeline, photo: bytes | Frame, name: str, narrowest: float) -> list[AlignedFace]:
    """The main face, and then the others that are about `narrowest` pixels wide or wider."""
    found = _decoded(pipeline, photo, name, _SEARCH_SIDE)
    main = found.main
    others = pipeline.other_faces(found.photo, found.face, narrowest / found.reduction)
    if others and found.reduction > 1:
        smallest = min(face.box[2] for face, _ in others)
        found = _decoded(pipeline, photo, name, _side_for(pipeline, found.photo, smallest))
        others = pipeline.other_faces(found.photo, found.face, narrowest / found.reduction)
    return [main, *(AlignedFace(crop, face.box[2] * found.reduction) for face, crop in others)]


def _decoded(pipeline: Pipeline, source: bytes | Frame, name: str, side: float) -> _Decoded:
    """Decodes a file with a long side of at least `side`, and more if its main face needs that."""
    if isinstance(source, Frame):
        return _Decoded(source, 1, *pipeline.main_face(source, name))
    while True:
        picture = decode_picture(source, name, least_side=side)
        photo = Frame(picture.pixels, picture.format)
        try:
            face, crop = pipeline.main_face(photo, name)
        except NoFaceError:
            if picture.reduction == 1:
                raise
            side = np.inf
            continue
        side = _side_for(pipeline, photo, face.box[2])
        if picture.reduction == 1 or side <= max(photo.width, photo.height):
            return _Decoded(photo, picture.reduction, face, crop)
        side += 1


def _side_for(pipeline: Pipeline, photo: Frame, face_width: float) -> float:
    """The long side that the photo needs for a good crop of a face that is now this wide."""
    return max(photo.width, photo.height) * _FACE_PER_CROP * pipeline.pack.embedder.crop.size / face_width
