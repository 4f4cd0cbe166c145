"""Landmark morphs of frontal portraits, made in memory for the morph experiment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from tqdm import tqdm

from edgefr.core.errors import InputError, NoFaceError
from edgefr.core.results import Face
from edgefr.engine.pipeline import Pipeline
from edgefr.media.images import load_image
from edgefr.tools.evaluate.embeddings import aligned_crop, embed_photos
from edgefr.tools.evaluate.pair_lists import Photo, by_subject

_SIDE = 448
_FRAME = np.array([(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1) if (x, y) != (0.5, 0.5)])


def _points(face: Face) -> np.ndarray:
    """The five landmarks, the middles of the box's sides, and a frame 1.1 face widths from its centre."""
    centre, size = np.array(face.centre), np.array(face.box[2:])
    sides = centre + size / 2 * [(-1, 0), (1, 0), (0, -1), (0, 1)]
    return np.vstack([face.landmarks, sides, centre + 2.2 * size[0] * (_FRAME - 0.5)])


def _warped(picture: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """By the thin-plate spline that takes `target`, in the unit square, to `source`, in the picture."""

    def basis(places: np.ndarray) -> np.ndarray:
        squared = np.square(places[:, None] - target).sum(axis=2)
        return np.hstack([squared * np.log(squared + 1e-12), np.ones((len(places), 1)), places])

    at_target = basis(target)
    system = np.vstack([at_target, np.hstack([at_target[:, -3:].T, np.zeros((3, 3))])])
    weights = np.linalg.solve(system, np.vstack([source - 0.5, np.zeros((3, 2))]))
    axis = (np.arange(_SIDE) + 0.5) / _SIDE
    places = (basis(np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)) @ weights).astype(np.float32)
    return cv2.remap(picture, places.reshape(_SIDE, _SIDE, 2), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def morph(pipeline: Pipeline, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Both faces warped to their mean shape, and blended equally."""
    faces = [pipeline.locate(picture) for picture in (first, second)]
    points = [_points(face) for face in faces if face is not None]
    if len(points) < 2:
        raise NoFaceError("no face found in a portrait to morph")
    shape = np.mean([(each - each[-8]) / (each[-1] - each[-8]) for each in points], axis=0)
    return cv2.addWeighted(_warped(first, points[0], shape), 0.5, _warped(second, points[1], shape), 0.5, 0)


def morph_groups(pipeline: Pipeline, photos: Sequence[Photo]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each subject's second photo against their first, and against its morph with the most alike other subject."""
    embeddings = embed_photos(pipeline, (photo.path for photo in photos))
    subjects = [paths for paths in by_subject(photo for photo in photos if photo.path in embeddings) if len(paths) > 1]
    if len(subjects) < 2:
        raise InputError(f"morphs need 2 or more subjects with two portraits each, and there are {len(subjects)}")
    firsts = np.array([embeddings[paths[0]] for paths in subjects])
    for index, (first, second, *_) in enumerate(tqdm(subjects, "morphs", leave=False, disable=None)):
        likeness = firsts @ firsts[index]
        likeness[index] = -np.inf
        blend = morph(pipeline, load_image(first), load_image(subjects[int(likeness.argmax())][0]))
        reference, probe = aligned_crop(pipeline, first), aligned_crop(pipeline, second)
        assert reference is not None and probe is not None
        yield "genuine", reference, probe
        yield "morph", pipeline.align(blend, f"the morph of {first}"), probe
