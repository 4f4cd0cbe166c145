"""Photos to crops and embeddings, for long lists."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edgefr.errors import InputError
from edgefr.evaluate.pair_lists import Pair
from edgefr.images import load_image
from edgefr.pipeline import Pipeline

_BATCH = 32


def aligned_crop(pipeline: Pipeline, path: Path) -> np.ndarray | None:
    """`None` if the photo has no one main face. A file that cannot be read is an error."""
    photo = load_image(path)
    try:
        return pipeline.align(photo, str(path))
    except InputError:
        return None


def embed_photos(pipeline: Pipeline, paths: Iterable[Path]) -> dict[Path, np.ndarray]:
    """Each photo is embedded once, in batches. Those with no face are left out."""
    unique = tqdm(dict.fromkeys(paths), "embedding", leave=False, disable=None)
    found: dict[Path, np.ndarray] = {}
    crops = ((path, crop) for path in unique if (crop := aligned_crop(pipeline, path)) is not None)
    while batch := dict(itertools.islice(crops, _BATCH)):
        pictures = list(batch.values())
        # A GPU keeps one plan for each batch size, so the last batch is filled up.
        spare = 0 if pipeline.backend.device.name == "cpu" else _BATCH - len(pictures)
        found.update(zip(batch, pipeline.embed(pictures + pictures[:1] * spare)[:, 0], strict=False))
    return found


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
