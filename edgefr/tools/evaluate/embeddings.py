"""Photos to crops and embeddings, for long lists."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edgefr.core.errors import InputError
from edgefr.core.results import Face
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scores import unit
from edgefr.media.images import load_image
from edgefr.tools.evaluate.pair_lists import Pair

_BATCH = 32


def _main_face(pipeline: Pipeline, path: Path) -> tuple[Face, np.ndarray] | None:
    photo = load_image(path)
    try:
        return pipeline.main_face(photo, str(path))
    except InputError:
        return None


def aligned_crop(pipeline: Pipeline, path: Path) -> np.ndarray | None:
    """`None` if the photo has no one main face. A file that cannot be read is an error."""
    found = _main_face(pipeline, path)
    return None if found is None else found[1]


def embedded_faces(pipeline: Pipeline, paths: Iterable[Path]) -> Iterator[tuple[Path, Face, np.ndarray, np.ndarray]]:
    """Each photo once, however poor, with its face, aligned crop and embedding. Those with no face are left out."""
    unique = tqdm(dict.fromkeys(paths), "embedding", leave=False, disable=None)
    faces = ((path, *found) for path in unique if (found := _main_face(pipeline, path)) is not None)
    while batch := list(itertools.islice(faces, _BATCH)):
        crops = [crop for _, _, crop in batch]
        embeddings = unit(pipeline.run_in_batches_of(_BATCH, pipeline.pack.embedder, crops))
        for (path, face, crop), embedding in zip(batch, embeddings, strict=True):
            yield path, face, crop, embedding


def embed_photos(pipeline: Pipeline, paths: Iterable[Path]) -> dict[Path, np.ndarray]:
    """The embedding of each photo that has a face."""
    return {path: embedding for path, _, _, embedding in embedded_faces(pipeline, paths)}


class AlignedPairs:
    """Iterates over the pairs in which both faces are found, one at a time, and counts the others."""

    def __init__(self, pipeline: Pipeline, pairs: Sequence[Pair], title: str) -> None:
        self._pipeline, self._pairs, self._title = pipeline, pairs, title
        self.skipped = 0

    def __iter__(self) -> Iterator[tuple[bool, np.ndarray, np.ndarray]]:
        kinds = set()
        for pair in tqdm(self._pairs, self._title, leave=False, disable=None):
            first, second = (aligned_crop(self._pipeline, path) for path in (pair.first, pair.second))
            if first is None or second is None:
                self.skipped += 1
            else:
                kinds.add(pair.same)
                yield pair.same, first, second
        if not kinds or kinds != {pair.same for pair in self._pairs}:
            raise InputError("no pair of one of the two kinds has a face in both photos")
