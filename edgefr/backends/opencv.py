"""OpenCV's own networks on the CPU. A Jetson has no ONNX Runtime, and checks its GPU against this."""

from __future__ import annotations

import cv2
import numpy as np

from edgefr.backends.base import check_output
from edgefr.errors import ModelError
from edgefr.models.manifest import Model
from edgefr.models.prepare import prepare
from edgefr.models.store import read_model
from edgefr.ops.device import Buffer, Device, Work


class OpenCvRunner:
    def __init__(self, network: cv2.dnn.Net, model: Model, source: Buffer, target: Buffer) -> None:
        self._network, self._model, self._source, self._target = network, model, source.array, target.array

    def enqueue(self, stream: int) -> None:
        for source, target in zip(self._source, self._target, strict=True):
            self._network.setInput(source[None])
            values = self._network.forward()
            check_output(self._model, values.shape, target.shape)
            target[...] = values.reshape(target.shape)


class OpenCvBackend:
    name = "opencv"
    half = False

    def __init__(self, device: Device) -> None:
        self.device = device
        self._networks: dict[tuple[Model, tuple[int, ...]], cv2.dnn.Net] = {}

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer) -> OpenCvRunner:
        shape = (1, *source.shape[1:])  # OpenCV 4 needs every size fixed
        if (model, shape) not in self._networks:
            graph = prepare(read_model(model), model.manifest).serialize(shape, typed_output=True)
            try:
                self._networks[model, shape] = cv2.dnn.readNetFromONNX(np.frombuffer(graph, np.uint8))
            except cv2.error as error:
                raise ModelError(
                    f"OpenCV cannot load {model.manifest.name} ({error.err}): install onnxruntime"
                ) from error
        return OpenCvRunner(self._networks[model, shape], model, source, target)

    def capture(self, work: Work) -> Work:
        return work
