"""The alternatives' networks on OpenVINO, at its default settings unless a hint is given."""

from __future__ import annotations

import functools
import sys
import threading
from pathlib import Path

import cv2
import numpy as np

_STRIDES = (8, 16, 32)


@functools.cache
def _core(cache: Path):
    sys.modules["openvino_telemetry"] = None  # or the import reports usage over the network
    import openvino

    core = openvino.Core()
    core.set_property({"CACHE_DIR": str(cache)})  # as edgefr has a cache too
    return core


class Network:
    """Gives all outputs, by name or number. Each thread has a request of its own."""

    def __init__(self, path: str | Path, shape: tuple[int, ...], cache: Path, hint: str = "LATENCY") -> None:
        core = _core(cache)
        model = core.read_model(path)
        model.reshape(list(shape))
        self._compiled, self._local = core.compile_model(model, "CPU", {"PERFORMANCE_HINT": hint}), threading.local()

    def __call__(self, planes: np.ndarray):
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        return self._local.request.infer(planes, share_inputs=True, share_outputs=True)


class YuNet:
    """What OpenCV's `FaceDetectorYN` does around the network."""

    def __init__(self, path: str, cache: Path, hint: str) -> None:
        self._network = functools.cache(lambda shape: Network(path, shape, cache, hint))

    def __call__(self, small: np.ndarray) -> np.ndarray:
        """A box and five landmarks for each face."""
        padded = cv2.copyMakeBorder(small, 0, -len(small) % 32, 0, -small.shape[1] % 32, cv2.BORDER_CONSTANT)
        planes = cv2.dnn.blobFromImage(padded)
        outputs, faces, scores = self._network(planes.shape)(planes), [], []
        for stride in _STRIDES:
            squares = (outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).ravel()
            if len(cells := np.flatnonzero(squares > 0.7**2)):
                places = np.stack(np.divmod(cells, padded.shape[1] // stride)[::-1], axis=1)
                boxes, points = outputs[f"bbox_{stride}"][0, cells], outputs[f"kps_{stride}"][0, cells]
                sizes = np.exp(boxes[:, 2:])
                faces.append(
                    stride * np.hstack([places + boxes[:, :2] - sizes / 2, sizes, points + np.tile(places, 5)])
                )
                scores.append(squares[cells])
        found = np.concatenate(faces)
        return found[cv2.dnn.NMSBoxes(found[:, :4], np.concatenate(scores), 0, 0.3)]
