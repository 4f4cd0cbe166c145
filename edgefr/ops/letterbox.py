"""The launcher for `letterbox`, which samples the scene's view into the detector's input."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from edgefr.core.recent import Recent
from edgefr.media.frames import Frame
from edgefr.models.manifest import Input
from edgefr.ops.device import Buffer, Device, Work, struct, tensor_struct
from edgefr.ops.scene import SCENE, View, set_picture, set_view


def letterbox(device: Device, scene: Buffer, spec: Input, out: Buffer) -> Work:
    """Binds the buffers once, and returns the launch. `out` is (1, 3, height, width)."""
    height, width = out.shape[2:]
    parameters = struct("letterbox", grid=(width, height), scene=scene, out=tensor_struct(out, spec))
    return partial(device.launch, "letterbox", parameters)


class Reducer:
    """Makes small, upright BGR copies of frames in any layout, for people to look at."""

    _GREY_LEVELS = Input(None, "bgr", (0, 0, 0), (1, 1, 1))

    def __init__(self, device: Device) -> None:
        self._device = device
        self._buffers: Recent[tuple[Buffer, Buffer]] = Recent(2)

    def reduce(self, frame: Frame, side: int) -> np.ndarray:
        """The copy is a whole number of times smaller, and at most `side` long."""
        device, step = self._device, math.ceil(max(frame.width, frame.height) / side)
        width, height = max(1, frame.width // step), max(1, frame.height // step)
        scene, planes = self._buffers.get((width, height), partial(self._allocate, width, height))
        set_picture(device, scene, frame)
        set_view(scene, View((width, height), origin=(0, 0), scale=step, anchor=(0, 0), large=0, taps=2))
        device.upload(scene)
        letterbox(device, scene, self._GREY_LEVELS, planes)()
        device.download(planes)
        device.synchronize()
        return np.stack((planes.host[0] + 0.5).astype(np.uint8), axis=-1)

    def _allocate(self, width: int, height: int) -> tuple[Buffer, Buffer]:
        return self._device.buffer((), SCENE, True), self._device.buffer((1, 3, height, width), np.float32, True)
