"""The stages of a frame: find the face, balance the colours, crop the face, and run a network on the crop.

A stage allocates its buffers when it is built. After that it only enqueues work on its device.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from edgefr.backends.base import Backend
from edgefr.engine.scores import finite_copy
from edgefr.media.frames import Frame
from edgefr.models.manifest import Input, Model
from edgefr.models.pairs import members_of
from edgefr.ops.choose_face import ChooseFace
from edgefr.ops.crop import crop
from edgefr.ops.device import Buffer, Device, ResultBlock
from edgefr.ops.glance import GLANCE_SIDE, glance
from edgefr.ops.host import Host, launch_alone
from edgefr.ops.letterbox import letterbox
from edgefr.ops.measure_face import MeasureFace, Measures
from edgefr.ops.scene import FACE, SCENE, set_picture
from edgefr.ops.white_balance import white_balance


class Stage(Protocol):
    name: str  # under which its time is counted

    def enqueue(self) -> None: ...


class FrameBuffers:
    """What the stages of one pipeline share: the scene that goes to the device, and the results that come back."""

    def __init__(self, device: Device, models: Sequence[Model] = ()) -> None:
        """`results` has room for the face and the glance, and for the crop and the output of each of `models`."""
        size = sum(3 * model.crop.size**2 + 4 * model.manifest.output.width for model in models)
        self.scene = device.buffer((), SCENE, mirrored=True)
        self.results = ResultBlock(device, FACE.itemsize + GLANCE_SIDE**2 + size, parts=2 + 2 * len(models))
        self.face = self.results.take((), FACE)
        self.face_count = self.face.part(FACE.fields["count"][1], (), np.int32)  # type: ignore[index]
        self.glance = self.results.take((GLANCE_SIDE**2,), np.uint8)


class FindFace:
    """Letterboxes the scene to one input size, runs the detector, and writes the chosen face."""

    name = "detect"

    def __init__(self, backend: Backend, model: Model, buffers: FrameBuffers, size: tuple[int, int]) -> None:
        self._device = backend.device
        manifest, (width, height) = model.manifest, size
        assert manifest.threshold is not None
        self.input = self._device.buffer((1, 3, height, width), backend.input_type(model))
        self._letterbox = letterbox(self._device, buffers.scene, manifest.input, self.input)
        self.choose = ChooseFace(self._device, buffers.scene, buffers.face, width, height, manifest.threshold)
        self._runner = backend.runner(model, self.input, self.choose.cells)

    def enqueue(self) -> None:
        self._letterbox()
        self._runner.enqueue(self._device.stream)
        self.choose.enqueue()


class TakeGlance:
    """Makes a frame's small grey copy, once `detector` has its input."""

    name = "presence"

    def __init__(self, device: Device, model: Model, detector: FindFace, buffers: FrameBuffers) -> None:
        height, width = detector.input.shape[2:]
        step = max(height, width) // GLANCE_SIDE
        self._pixels = buffers.glance.part(0, (height // step, width // step), np.uint8)
        self._launch = glance(device, detector.input, model.manifest.input, self._pixels)

    def enqueue(self) -> None:
        self._launch()

    def pixels(self, frame: Frame) -> np.ndarray:
        """The copy without the detector's padding, once the results have been downloaded."""
        longest = max(frame.width, frame.height)
        height, width = (GLANCE_SIDE * side // longest for side in (frame.height, frame.width))
        return self._pixels.host[:height, :width].copy()


class BalanceWhite:
    """Measures the colour of the scene's light, for the PAD models whose crops are balanced."""

    name = "pad"

    def __init__(self, device: Device, buffers: FrameBuffers) -> None:
        self._launch = white_balance(device, buffers.scene)

    def enqueue(self) -> None:
        self._launch()


class CropFace:
    """Cuts the chosen face out for each model of one network: as that network's `input`, and as pixels."""

    def __init__(self, name: str, backend: Backend, network: Model, buffers: FrameBuffers) -> None:
        self.name, self.network, self.models = name, network, members_of(network)
        device, size, kind = backend.device, network.crop.size, backend.input_type(network)
        self.input = device.buffer((1, 3 * len(self.models), size, size), kind)
        self.pixels = [buffers.results.take((size, size, 3), np.uint8) for _ in self.models]
        self._launches = []
        for index, (model, pixels) in enumerate(zip(self.models, self.pixels, strict=True)):
            planes = self.input.part(index * 3 * size**2 * kind.itemsize, (1, 3, size, size), kind)
            self._launches.append(crop(device, buffers.scene, buffers.face, model.manifest.input, pixels, planes))

    def enqueue(self) -> None:
        for launch in self._launches:
            launch()

    def crops(self) -> list[np.ndarray]:
        """Each model's BGR crop, once the results have been downloaded."""
        return [pixels.host.copy() for pixels in self.pixels]


class RunNetwork:
    """Runs a network on the face, which it first crops unless `cropping` is a stage of its own."""

    def __init__(self, backend: Backend, cropping: CropFace, buffers: FrameBuffers, crops: bool = True) -> None:
        self.name, self._cropping, self._device, self._crops = cropping.name, cropping, backend.device, crops
        self._output: Buffer = buffers.results.take((1, cropping.network.manifest.output.width), np.float32)
        self._runner = backend.runner(cropping.network, cropping.input, self._output, quick=True)

    def enqueue(self) -> None:
        if self._crops:
            self._cropping.enqueue()
        self._runner.enqueue(self._device.stream)

    def outputs(self) -> list[np.ndarray]:
        """Each model's output, once the results have been downloaded."""
        found, start = [], 0
        for model in self._cropping.models:
            found.append(finite_copy(model, self._output.host[0, start : start + model.manifest.output.width]))
            start += model.manifest.output.width
        return found


class MeasureQuality:
    """Measures the pixels of the aligned face. On a CPU it is a stage. A GPU's results are measured on the host."""

    name = "quality"

    def __init__(self, device: Device, aligned: CropFace) -> None:
        self._device, self._job = device, MeasureFace(aligned.pixels[0].host)

    def enqueue(self) -> None:
        self._device.launch("measure_face", self._job.parameters)

    def measures(self) -> Measures:
        """Once the results have been downloaded."""
        if not self._device.runs_at_once:
            launch_alone("measure_face", self._job.parameters)
        return self._job.measures()


def cut_out(picture: np.ndarray, box: Sequence[float], spec: Input) -> np.ndarray:
    """The crop that a PAD model is given at the gate, for a face with this box in a BGR picture. Training uses it."""
    assert spec.crop is not None
    host, size, frame = Host(), spec.crop.size, Frame(np.asarray(picture, np.uint8))
    scene, face = host.buffer((), SCENE), host.buffer((), FACE)
    set_picture(host, scene, frame)
    face.host["box"], face.host["count"] = box, 1
    pixels, tensor = host.buffer((size, size, 3), np.uint8), host.buffer((1, 3, size, size), np.float32)
    white_balance(host, scene)()
    crop(host, scene, face, spec, pixels, tensor)()
    return pixels.host
