"""The alternatives on a CPU: OpenVINO, OpenCV's face classes, stock ONNX Runtime and InsightFace, on the same weights.

It imports nothing of edgefr, so that as a program it is the alternative to a whole command.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from bench import openvino_peer

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
getattr(cv2.utils, "logging", cv2).setLogLevel(2)

TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
OPENVINO, THROUGHPUT, ORT, OPENCV = "OpenVINO", "OpenVINO, throughput hint", "ONNX Runtime", "OpenCV"
INSIGHTFACE = "InsightFace"
_NEEDS = {OPENVINO: "openvino", THROUGHPUT: "openvino", INSIGHTFACE: "insightface"}
NAMES = (OPENVINO, OPENCV, ORT, INSIGHTFACE)
_HINTS = {OPENVINO: "LATENCY", THROUGHPUT: "THROUGHPUT"}  # the first is its default
PAD_SCALES = (2.7, 4.0)


def write_plain(source: Path, target: Path) -> None:
    """What the published SFace needs to run at its best, outside any timing: its weights as float32 constants."""
    import onnx
    import onnxruntime as ort

    model, options = onnx.load(source), ort.SessionOptions()
    del model.graph.input[1:]
    options.log_severity_level, options.optimized_model_filepath = 3, str(target)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def installed(names: Sequence[str]) -> list[str]:
    return [name for name in names if find_spec(_NEEDS.get(name, "onnxruntime"))]


def stock_session(path: str):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, min(8, len(os.sched_getaffinity(0)))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or several sessions slow one another
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def network(path: str | Path, side: int, name: str, cache: Path) -> Callable[[np.ndarray], np.ndarray]:
    """From (1, 3, side, side) to the first output: on OpenVINO for its names, and else on ONNX Runtime."""
    if name in _HINTS:
        compiled = openvino_peer.Network(path, (1, 3, side, side), cache, _HINTS[name])
        return lambda planes: compiled(planes)[0]
    session = stock_session(str(path))
    tensor = session.get_inputs()[0].name
    return lambda planes: session.run(None, {tensor: planes})[0]


def align(picture: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    matrix = cv2.estimateAffinePartial2D(landmarks.reshape(5, 2), TEMPLATE, method=cv2.LMEDS)[0]
    return cv2.warpAffine(picture, matrix, (112, 112))


def context(picture: np.ndarray, box: np.ndarray, scale: float) -> np.ndarray:
    whole = np.array(picture.shape[1::-1])
    size = box[2:] * min(scale, *(whole / box[2:]))
    corner = (box[:2] + (box[2:] - size) / 2).clip(0, whole - size)
    (left, top), (right, bottom) = corner.astype(int), (corner + size).astype(int)
    return cv2.resize(picture[top:bottom, left:right], (80, 80))


def decode(data: bytes) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def attack_score(logits: np.ndarray) -> float:
    odds = np.exp(logits.astype(np.float32))
    return float(1 - odds[1] / odds.sum())


class Stock:
    """The standard pack's files (the detector, the embedder and two PAD models), as their own examples run them."""

    def __init__(self, files: Sequence[str], name: str, pad: bool = True) -> None:
        self._cache = Path(files[1]).with_name("compiled")
        if name in _HINTS:
            self._faces = openvino_peer.YuNet(files[0], self._cache, _HINTS[name])
        else:
            self._detector, self._faces = cv2.FaceDetectorYN.create(files[0], "", (320, 240), 0.7), self._by_opencv
        self._pads = [network(path, 80, name, self._cache) for path in files[2:] if pad]
        self._align = align  # unless the library brings its own
        self._features = self._embedder(files[1], name)

    def _embedder(self, path: str, name: str) -> Callable[[np.ndarray], np.ndarray]:
        if name == OPENCV:
            recognizer = cv2.FaceRecognizerSF.create(path, "")
            self._align = lambda picture, points: recognizer.alignCrop(
                picture, np.r_[0, 0, 0, 0, points, 1].astype("f4")
            )
            return recognizer.feature
        if name == INSIGHTFACE:
            from insightface.model_zoo.arcface_onnx import ArcFaceONNX
            from insightface.utils.face_align import norm_crop

            model = ArcFaceONNX(path, stock_session(path))
            model.input_mean, model.input_std = 0.0, 1.0  # this graph scales its own input
            self._align = lambda picture, points: norm_crop(picture, points.reshape(5, 2))
            return model.get_feat
        run = network(path, 112, name, self._cache)
        return lambda crop: run(cv2.dnn.blobFromImage(crop, swapRB=True))

    def _by_opencv(self, small: np.ndarray) -> np.ndarray:
        self._detector.setInputSize(small.shape[1::-1])
        return self._detector.detect(small)[1]

    def detect(self, picture: np.ndarray) -> np.ndarray:
        scale = 320 / max(picture.shape[:2])
        faces = self._faces(cv2.resize(picture, None, fx=scale, fy=scale))
        return faces[faces[:, 2].argmax(), :14] / scale

    def embed(self, crop: np.ndarray) -> np.ndarray:
        embedding = self._features(crop)[0]
        return embedding / np.linalg.norm(embedding)

    def crop(self, photo: bytes) -> np.ndarray:
        picture = decode(photo)
        return self._align(picture, self.detect(picture)[4:])

    def enroll(self, photo: bytes) -> np.ndarray:
        return self.embed(self.crop(photo))

    def pad(self, index: int, crop: np.ndarray) -> float:
        return attack_score(self._pads[index](cv2.dnn.blobFromImage(crop))[0])

    def frame(self, picture: np.ndarray) -> tuple[float, np.ndarray]:
        face = self.detect(picture)
        attacks = [self.pad(index, context(picture, face[:4], scale)) for index, scale in enumerate(PAD_SCALES)]
        return sum(attacks) / len(attacks), self.embed(self._align(picture, face[4:]))

    def verify(self, reference: np.ndarray, frames: Sequence[np.ndarray]) -> float:
        """The mean match score. It keeps no rules and no log."""
        return float(np.mean([self.frame(frame)[1] @ reference for frame in frames]))


def without_each_band(crop: np.ndarray, width: float) -> list[np.ndarray]:
    """The crop, then the crop without each L2 band, by a NumPy FFT."""
    size = len(crop)
    radius = np.hypot(np.fft.fftfreq(size, 1 / size)[:, None], np.fft.rfftfreq(size, 1 / size))[..., None]
    spectrum = np.fft.rfft2(crop, axes=(0, 1))
    kept = ((radius <= low) | (radius > low + width) for low in np.arange(0, radius.max(), width))
    return [crop, *(np.fft.irfft2(spectrum * keep, axes=(0, 1)).astype(np.float32) for keep in kept)]


def papers_loop(embed, first: np.ndarray, second: np.ndarray, width: float) -> np.ndarray:
    """The score, then the score without each band, one embedding at a time."""
    pairs = zip(without_each_band(first, width), without_each_band(second, width), strict=True)
    return np.array([embed(one) @ embed(other) for one, other in pairs])


def enrolled_loop(embed, first: np.ndarray, second: np.ndarray, width: float) -> Callable[[], np.ndarray]:
    """`papers_loop`, with the first face's embeddings made beforehand."""
    known = np.array([embed(item) for item in without_each_band(first, width)])
    return lambda: (known * [embed(item) for item in without_each_band(second, width)]).sum(axis=1)


def main(name: str, action: str, *paths: str) -> None:
    """`paths` are the four models, then the action's photos or frames."""
    stock, (first, *others) = (
        Stock(paths[:4], name, action == "verify"),
        (Path(path).read_bytes() for path in paths[4:]),
    )
    actions = {
        "enroll": lambda: float(np.linalg.norm(stock.enroll(first))),
        "compare": lambda: float(stock.enroll(first) @ stock.enroll(others[0])),
        "explain": lambda: float(papers_loop(stock.embed, stock.crop(first), stock.crop(others[0]), 8)[0]),
        "verify": lambda: stock.verify(stock.enroll(first), list(map(decode, others))),
    }
    print(json.dumps({"score": actions[action]()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
