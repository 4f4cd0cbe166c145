"""From a photo or a saved file to a reference, or to a refusal that names its cause."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from edgefr.core.bands import Bands
from edgefr.core.encryption import Key
from edgefr.core.errors import InputError, PoorPictureError
from edgefr.core.files import read_file
from edgefr.core.reference import FILE_STARTS, Reference
from edgefr.core.settings import QualitySettings
from edgefr.engine.photo_files import AlignedFace, aligned_face, aligned_faces
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.quality import REFERENCE_CAUSES, reference_problems
from edgefr.engine.scheduler import Priority, Scheduler
from edgefr.engine.second_person import is_second_person
from edgefr.explain.masking import Subject
from edgefr.gallery.thresholds import UNKNOWN_THRESHOLD, search_thresholds
from edgefr.media import images
from edgefr.media.frames import Frame, FrameLike, as_photo
from edgefr.models.pack import Pack

FaceLike = Reference | FrameLike  # a path or bytes may hold a photo or a saved reference


class _Photo(NamedTuple):
    source: bytes | Frame
    name: str  # what an error calls it
    aligned: bool  # it is a finished crop


class Enroller:
    """Makes one verifier's references, each of which keeps a link to it."""

    def __init__(self, scheduler: Scheduler, key: Key | None) -> None:
        self._scheduler, self._key = scheduler, key

    def reference(
        self, face: FaceLike, aligned: bool, pack: Pack, limits: QualitySettings, one_person: bool
    ) -> Reference:
        """Refuses a poor face by a lane's `pack` and `limits`. With `one_person`, it refuses a photo of two."""
        given = self._read(face, aligned)
        if isinstance(given, Reference):
            _check_quality(given, math.inf, images.name_of(face), pack, limits)
            return replace(given, _maker=self)
        job = partial(_enrol_photo, photo=given, pack=pack, limits=limits, one_person=one_person)
        return replace(self._scheduler.run(Priority.REQUEST, job), _maker=self)

    def subject(self, face: FaceLike, aligned: bool) -> Subject:
        """Returns a reference, or a photo's aligned crop, whatever its quality."""
        given = self._read(face, aligned)
        if isinstance(given, Reference):
            return given
        return self._scheduler.run(Priority.REQUEST, partial(_main_face, photo=given)).crop

    def masked_embeddings(self, crop: np.ndarray, bands: Bands) -> np.ndarray:
        """A reference may outlive its verifier. Then the embedder is loaded for this call alone."""
        if not self._scheduler.closed:
            return self._scheduler.run(Priority.REQUEST, lambda pipeline: pipeline.embed([crop], bands)[0])
        with self._scheduler.spare_pipeline() as pipeline:
            return pipeline.embed([crop], bands)[0]

    def duplicate_threshold(self, gallery_size: int) -> float:
        pack = self._scheduler.pack
        return search_thresholds(pack.embedder.manifest.sha256, pack.match, gallery_size).rival

    def _read(self, face: FaceLike, aligned: bool) -> Reference | _Photo:
        self._scheduler.check_usable()
        name = images.name_of(face)
        if isinstance(face, str | os.PathLike):
            face = read_file(face, images.MAX_BYTES)
        if isinstance(face, bytes | bytearray | memoryview):
            data = bytes(face)
            if data.startswith(FILE_STARTS):
                face = Reference.from_bytes(data, name, self._key)
            elif aligned:
                face = images.decode_image(data, name)
            else:
                return _Photo(data, name, aligned)
        embedder = self._scheduler.pack.embedder
        size = embedder.crop.size
        if isinstance(face, Reference):
            wanted = (embedder.manifest.sha256, size, (embedder.manifest.output.width,))
            if (face.embedder, face.size, face.embedding.shape) != wanted:
                title = "the reference" if name == images.name_of(b"") else name
                raise InputError(f"{title} was made for another embedder than {embedder.manifest.name}: enroll again")
            return face
        photo = as_photo(face).ready()
        if aligned and (photo.width, photo.height) != (size, size):
            raise InputError(f"expected an aligned crop of {size}×{size}, but {name} is {photo.width}×{photo.height}")
        return _Photo(photo, name, aligned)


def _main_face(pipeline: Pipeline, photo: _Photo) -> AlignedFace:
    if photo.aligned and isinstance(photo.source, Frame):
        return AlignedFace(pipeline.reduce(photo.source, photo.source.width), math.inf)
    return aligned_face(pipeline, photo.source, photo.name)


def _enrol_photo(pipeline: Pipeline, photo: _Photo, pack: Pack, limits: QualitySettings, one_person: bool) -> Reference:
    if one_person and not photo.aligned:
        main, *others = aligned_faces(pipeline, photo.source, photo.name, limits.min_reference_width)
    else:
        main, others = _main_face(pipeline, photo), []
    embedding = pipeline.embed([main.crop])[0, 0]
    reference = Reference(pack.embedder.manifest.sha256, len(main.crop), embedding, main.crop)
    _check_quality(reference, main.width, photo.name, pack, limits)
    threshold = UNKNOWN_THRESHOLD if pack.match_threshold is None else pack.match_threshold
    if any(is_second_person(pipeline, embedding, other, threshold, limits) for other in others):
        advice = "use a picture of one person, or of the document alone"
        raise PoorPictureError(f"{photo.name} shows a second, different person: {advice}", ("second_person",))
    return reference


def _check_quality(reference: Reference, face_width: float, name: str, pack: Pack, limits: QualitySettings) -> None:
    if problems := reference_problems(reference.crop, reference.embedding, pack, face_width, limits):
        causes = " and ".join(REFERENCE_CAUSES[problem] for problem in problems)
        raise PoorPictureError(f"the face in {name} is {causes}: use a better photo", problems)
