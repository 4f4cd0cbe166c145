"""Finds the main face of a photo's file. A large JPEG is decoded only at the scale that its face needs."""

from __future__ import annotations

import numpy as np

from edgefr.core.errors import NoFaceError
from edgefr.engine.pipeline import Pipeline
from edgefr.media.frames import Frame
from edgefr.media.images import decode_picture

_SEARCH_SIDE = 960  # the least long side at which a face is looked for
_FACE_PER_CROP = 1.4  # a face this many times as wide as its crop gives about 2×2 pixels to each of the crop's


def aligned_face(pipeline: Pipeline, data: bytes, name: str) -> tuple[np.ndarray, float]:
    """The aligned crop, and the face's width in the file's own pixels."""
    needed, side = _FACE_PER_CROP * pipeline.pack.embedder.crop.size, float(_SEARCH_SIDE)
    while True:
        picture = decode_picture(data, name, least_side=side)
        photo = Frame(picture.pixels, picture.format)
        try:
            face, crop = pipeline.main_face(photo, name)
        except NoFaceError:
            if picture.reduction == 1:
                raise
            side = np.inf
            continue
        if picture.reduction == 1 or face.box[2] >= needed:
            return crop, face.box[2] * picture.reduction
        side = max(photo.width, photo.height) * needed / face.box[2] + 1
