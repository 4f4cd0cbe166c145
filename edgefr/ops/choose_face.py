"""The launcher for `choose_face`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgefr.core.results import Face
from edgefr.ops.device import Buffer, Device, struct
from edgefr.ops.scene import as_face


class ChooseFace:
    """Reads `cells`, which the detector fills for an input of `width` × `height`, and writes `face`."""

    def __init__(self, device: Device, scene: Buffer, face: Buffer, width: int, height: int, threshold: float) -> None:
        assert width % 32 == 0 and height % 32 == 0
        count = sum((width // stride) * (height // stride) for stride in (8, 16, 32))
        self.cells = device.buffer((1, count, 16), np.float32)
        self._voters = device.buffer((count,), np.int32)
        self.faces = device.buffer((count,), face.dtype)  # the first `face.count` are all that were found
        self._device = device
        cells = struct("cells", values=self.cells, width=width, height=height, threshold=threshold)
        self._parameters = struct(
            "choose_face", cells=cells, scene=scene, voters=self._voters, faces=self.faces, chosen=face
        )

    def enqueue(self) -> None:
        self._device.launch("choose_face", self._parameters)

    def read_all(self, count: int) -> list[Face]:
        """Downloads the `count` faces that the last run found."""
        found = self.faces.part(0, (count,), self.faces.dtype)
        found = replace(found, host=found.host if found.host.size else np.empty(count, found.dtype))
        self._device.download(found)
        self._device.synchronize()
        return [replace(as_face(face), count=count) for face in found.host]
