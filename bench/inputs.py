"""What a benchmark is given."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

import edgefr
from edgefr.demo import HOLDER, simulated_camera
from edgefr.images import load_image
from edgefr.sources import read_frames


@dataclass(frozen=True)
class Setup:
    seconds: float  # for each side of each row
    source: str | None  # of frames; the demo's simulated camera if none
    backends: tuple[tuple[str, str], ...]  # each with its device

    def frames(self, width: int = 640, height: int = 480) -> list[np.ndarray]:
        if self.source is None:
            pictures = simulated_camera(load_image(HOLDER))
        else:
            pictures = (frame for frame, _ in read_frames(self.source))
        return [_fitted(picture, width, height) for picture in itertools.islice(pictures, 20)]

    def verifiers(self, **options: object) -> Iterator[edgefr.Verifier]:
        for device, backend in self.backends:
            yield edgefr.Verifier(device, backend=backend, **options)

    @property
    def devices(self) -> set[str]:
        return {device for device, _ in self.backends}


def _fitted(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    scale = min(width / picture.shape[1], height / picture.shape[0])
    sized = cv2.resize(picture, None, fx=scale, fy=scale)
    spare = width - sized.shape[1]
    return np.pad(sized, ((0, height - len(sized)), (spare // 2, spare - spare // 2), (0, 0)), mode="edge")
