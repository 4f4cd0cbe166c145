"""The launcher for `mark_cells` and `choose_face`."""

from __future__ import annotations

import math

import numpy as np

from edgefr.ops.device import Buffer, Device, struct


class ChooseFace:
    """Reads `cells`, which the detector fills for an input of `width` × `height`, and writes `face`."""

    def __init__(self, device: Device, scene: Buffer, face: Buffer, width: int, height: int, threshold: float) -> None:
        assert width % 32 == 0 and height % 32 == 0
        count = sum((width // stride) * (height // stride) for stride in (8, 16, 32))
        words = math.ceil(count / 32)
        self.cells = device.buffer((1, count, 16), np.float32)
        self._marks = device.buffer((words,), np.uint32)
        self.faces = device.buffer((count,), face.dtype)  # the first `face.count` are all that were found
        self._device = device
        cells = struct("cells", values=self.cells, width=width, height=height, threshold=threshold)
        self._mark = struct("mark_cells", grid=(words, 1), cells=cells, marks=self._marks)
        self._choose = struct(
            "choose_face", grid=(1, 1), cells=cells, scene=scene, marks=self._marks, scratch=self.faces, chosen=face
        )

    def enqueue(self) -> None:
        self._device.launch("mark_cells", self._mark)
        self._device.launch("choose_face", self._choose)
