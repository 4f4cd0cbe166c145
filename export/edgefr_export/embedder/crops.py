"""The aligned crops that an embedder is trained on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edgefr.core.errors import InputError
from edgefr.engine.pipeline import Pipeline
from edgefr.media.images import load_image
from edgefr.tools.evaluate.embeddings import aligned_crop
from edgefr.tools.evaluate.pair_lists import Photo


class Crops:
    """Aligned crops by number. Photos are aligned once, into a file; finished crops are read where they are."""

    def __init__(self, photos: Sequence[Photo], size: int, pipeline: Pipeline | None, store: Path) -> None:
        self.photos, self._shape, self._store = list(photos), (size, size, 3), store if pipeline else None
        if pipeline is None:
            return
        self.photos = []
        with store.open("wb") as file:
            for photo in tqdm(photos, "aligning", leave=False, disable=None):
                if (crop := aligned_crop(pipeline, photo.path)) is not None:
                    self._check(crop, photo).tofile(file)
                    self.photos.append(photo)

    def _check(self, crop: np.ndarray, photo: Photo) -> np.ndarray:
        if crop.shape != self._shape:
            raise InputError(f"{photo.path}: expected an aligned crop of {self._shape[:2]}, got {crop.shape[:2]}")
        return crop

    def __getitem__(self, index: int) -> np.ndarray:
        if self._store is None:
            return np.array(self._check(load_image(self.photos[index].path), self.photos[index]))
        count = int(np.prod(self._shape))
        return np.fromfile(self._store, np.uint8, count, offset=index * count).reshape(self._shape)
