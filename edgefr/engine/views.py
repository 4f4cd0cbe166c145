"""Face detection: where the detector looks, and the steps from there to one face."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from edgefr.backends.base import FRAME_SIDE, Backend
from edgefr.core.errors import DeviceError
from edgefr.core.results import Face
from edgefr.models.manifest import Model
from edgefr.ops import scene as sampling
from edgefr.ops.choose_face import ChooseFace
from edgefr.ops.device import Buffer

SIMILAR_SIZE = 0.6  # in a frame, a face this wide against another is of similar size


_EVERYWHERE = (-math.inf, -math.inf, math.inf, math.inf)


@dataclass(frozen=True)
class View:
    """The part of a picture that the detector sees. See `View` in kernels/scene.h."""

    size: tuple[int, int]  # the detector's width and height
    origin: tuple[float, float]
    scale: float
    anchor: tuple[float, float]
    large: float
    taps: int
    turn: float = 0  # clockwise, in degrees
    zone: tuple[float, float, float, float] = _EVERYWHERE
    narrowest: float = 0

    def write(self, scene: np.ndarray) -> None:
        turn = [round(function(math.radians(self.turn)), 12) for function in (math.cos, math.sin)]
        scene["view"] = (self.origin, self.scale, self.taps, turn, self.anchor, self.large, self.zone, self.narrowest)


def frame_view(width: int, height: int, anchor: tuple[float, float] | None) -> View:
    """A camera frame at a long side of 320 pixels. Reading 2×2 pixels for each keeps 4K as cheap as VGA."""
    scale = max(width, height) / FRAME_SIDE
    across, down = (32 * math.ceil(FRAME_SIDE * side / max(width, height) / 32) for side in (width, height))
    return View((across, down), (0, 0), scale, anchor or (width / 2, height / 2), SIMILAR_SIZE, taps=2)


def read_face(record: np.ndarray) -> Face | None:
    box, landmarks, score, rival, count, _ = record.item()
    if count < 0:
        raise DeviceError("the detector gave an output that is not finite")
    if count == 0:
        return None
    return Face(tuple(box.tolist()), tuple(map(tuple, landmarks.reshape(5, 2).tolist())), score, count, rival)


class Detector:
    """Letterboxes `scene` to one input size, detects, and writes the chosen face to `face`."""

    def __init__(self, backend: Backend, model: Model, scene: Buffer, face: Buffer, size: tuple[int, int]) -> None:
        self._device = backend.device
        manifest, (width, height) = model.manifest, size
        assert manifest.threshold is not None
        self._input = self._device.buffer((1, 3, height, width), backend.input_type(model))
        self._letterbox = sampling.letterbox(self._device, scene, manifest.input, self._input)
        self.choose = ChooseFace(self._device, scene, face, width, height, manifest.threshold)
        self._runner = backend.runner(model, self._input, self.choose.cells)

    def enqueue(self) -> None:
        self._letterbox()
        self._runner.enqueue(self._device.stream)
        self.choose.enqueue()
