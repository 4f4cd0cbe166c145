"""The alternatives' networks on OpenVINO, at its default settings unless a hint or int8 is asked for."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
import threading
import warnings
from pathlib import Path

import cv2
import numpy as np

_STRIDES = (8, 16, 32)
_compiling = threading.Lock()


@functools.cache
def _core():
    sys.modules["openvino_telemetry"] = None  # or the import reports usage over the network
    import openvino

    core = openvino.Core()
    if "ONEDNN_MAX_CPU_ISA" in os.environ:  # which holds it back to instructions that have no bf16
        core.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return core


def default_precision() -> str:
    """bf16 on a processor that has it."""
    return _core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name().replace("f32", "fp32")


def _quantised(model, planes: np.ndarray):
    """By NNCF, OpenVINO's own tool. Calibrating on the very input flatters its accuracy, and leaves its time alone."""
    import nncf

    nncf.disable_logging()
    transformer = any(node.get_type_name() == "Softmax" for node in model.get_ops())
    kind = nncf.ModelType.TRANSFORMER if transformer else None
    # LMFD's transforms stay as they are, as in edgefr. In int8 they crash OpenVINO 2026.5.
    products = [node for node in model.get_ops() if node.get_type_name() == "MatMul"]
    transforms = [
        node.get_friendly_name()
        for node in products
        if len(node.get_output_shape(0)) == 4 and any(len(each.get_shape()) == 2 for each in node.inputs())
    ]
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():  # its progress bars
        warnings.simplefilter("ignore")
        return nncf.quantize(
            model, nncf.Dataset([planes]), subset_size=1, model_type=kind, ignored_scope=nncf.IgnoredScope(transforms)
        )


class Network:
    """Gives all outputs, by name or number. It compiles at its first call, and each thread has a request of its own."""

    def __init__(self, path: str | Path, cache: Path, hint: str = "LATENCY", int8: bool = False) -> None:
        self._path, self._int8 = path, int8
        self._options = {"PERFORMANCE_HINT": hint, "CACHE_DIR": str(cache)}  # as edgefr has a cache too
        self._compiled, self._local = None, threading.local()

    def _request(self, planes: np.ndarray):
        with _compiling:
            if self._compiled is None:
                model = _core().read_model(self._path)
                model.reshape(list(planes.shape))
                model = _quantised(model, planes) if self._int8 else model
                self._compiled = _core().compile_model(model, "CPU", self._options)
        return self._compiled.create_infer_request()

    def __call__(self, planes: np.ndarray):
        if not hasattr(self._local, "request"):
            self._local.request = self._request(planes)
        return self._local.request.infer(planes, share_inputs=True, share_outputs=True)


class YuNet:
    """What OpenCV's `FaceDetectorYN` does around the network."""

    def __init__(self, path: str, cache: Path, **options: object) -> None:
        self._network = functools.cache(lambda shape: Network(path, cache, **options))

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
