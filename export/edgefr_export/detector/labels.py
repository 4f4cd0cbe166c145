"""Every face that a teacher finds in a photo. The labels are a model's, not a person's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
from tqdm import tqdm

from edgefr.backends.base import Backend
from edgefr.engine.photo_search import photo_views
from edgefr.engine.stages import FindFace, FrameBuffers
from edgefr.media.frames import Frame
from edgefr.media.images import load_image
from edgefr.models.manifest import Model
from edgefr.ops.scene import set_picture, set_view

# `points` are the box's centre and then the landmarks. A face that is not `sure` is neither taught nor background.
FACE = np.dtype([("points", np.float32, (6, 2)), ("size", np.float32, 2), ("sure", bool)])
_SURE, _POSSIBLE = 0.8, 0.6


def label(backend: Backend, teacher: Model, paths: Sequence[Path]) -> Iterator[np.ndarray]:
    """An array of `FACE` for each photo. `backend` is on the CPU."""
    teacher = Model(msgspec.structs.replace(teacher.manifest, threshold=_POSSIBLE), teacher.folders)
    buffers = FrameBuffers(backend.device)
    detector = FindFace(backend, teacher, buffers, next(photo_views(1, 1)).size)
    for path in tqdm(paths, "finding faces", leave=False, disable=None):
        photo = Frame(load_image(path))
        set_picture(backend.device, buffers.scene, photo)
        set_view(buffers.scene, next(photo_views(photo.width, photo.height)))
        detector.enqueue()
        found = detector.choose.faces.host[: max(0, int(buffers.face.host["count"]))]
        faces = np.empty(len(found), FACE)
        faces["size"], faces["sure"] = found["box"][:, 2:], found["score"] >= _SURE
        faces["points"][:, 0] = found["box"][:, :2] + faces["size"] / 2
        faces["points"][:, 1:] = found["landmarks"].reshape(-1, 5, 2)
        yield faces
