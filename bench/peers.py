"""The alternatives on a CPU: OpenVINO, OpenCV's face classes, stock ONNX Runtime and InsightFace, on the same weights.

It imports nothing of edgefr, so that as a program it is the alternative to a whole command.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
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
INSIGHTFACE, INT8, INT8_THROUGHPUT = "InsightFace", "OpenVINO int8", "OpenVINO int8, throughput hint"
NAMES = (OPENVINO, INT8, OPENCV, ORT, INSIGHTFACE)
_ON_OPENVINO = {
    OPENVINO: {},
    THROUGHPUT: {"hint": "THROUGHPUT"},
    INT8: {"int8": True},
    INT8_THROUGHPUT: {"int8": True, "hint": "THROUGHPUT"},
}
_NEEDS = {
    OPENVINO: "openvino",
    THROUGHPUT: "openvino",
    INT8: "nncf",
    INT8_THROUGHPUT: "nncf",
    INSIGHTFACE: "insightface",
}
_REDUCED = {1: cv2.IMREAD_COLOR, 4: cv2.IMREAD_REDUCED_COLOR_4}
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


def default_is_bf16() -> bool:
    return bool(installed([OPENVINO])) and openvino_peer.default_precision() == "bf16"


def precision_of(name: str) -> str:
    """Of the alternative with this name, or nothing if the name itself says it."""
    if OPENVINO in name:
        return openvino_peer.default_precision()
    return "" if "fp16" in name or "fp32" in name or name.startswith("edgefr") else "fp32"


def stock_session(path: str):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, min(8, len(os.sched_getaffinity(0)))
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or several sessions slow one another
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def network(path: str | Path, name: str, cache: Path) -> Callable[[np.ndarray], np.ndarray]:
    """From one image to the first output: on OpenVINO for its names, and else on ONNX Runtime."""
    if name in _ON_OPENVINO:
        compiled = openvino_peer.Network(path, cache, **_ON_OPENVINO[name])
        return lambda planes: compiled(planes)[0]
    session = stock_session(str(path))
    tensor = session.get_inputs()[0].name
    return lambda planes: session.run(None, {tensor: planes})[0]


def align(picture: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    matrix = cv2.estimateAffinePartial2D(landmarks.reshape(5, 2), TEMPLATE, method=cv2.LMEDS)[0]
    return cv2.warpAffine(picture, matrix, (112, 112))


def context(picture: np.ndarray, box: np.ndarray, scale: float, side: int = 80) -> np.ndarray:
    whole = np.array(picture.shape[1::-1])
    size = box[2:] * min(scale, *(whole / box[2:]))
    corner = (box[:2] + (box[2:] - size) / 2).clip(0, whole - size)
    (left, top), (right, bottom) = corner.astype(int), (corner + size).astype(int)
    return cv2.resize(
        picture[top:bottom, left:right], (side, side), interpolation=cv2.INTER_LINEAR if side == 80 else cv2.INTER_AREA
    )


def decode(data: bytes, reduction: int = 1) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(data, np.uint8), _REDUCED[reduction])


def normalised(crop: np.ndarray, mean: Sequence[float], std: Sequence[float]) -> np.ndarray:
    """As RGB planes."""
    planes = cv2.dnn.blobFromImage(crop, mean=tuple(mean), swapRB=True)
    planes /= np.float32(std)[:, None, None]
    return planes


def attack_score(logits: np.ndarray) -> float:
    odds = np.exp(logits.astype(np.float32))
    return float(1 - odds[1] / odds.sum())


class Stock:
    """The standard pack's files (the detector, the embedder and two PAD models), as their own examples run them."""

    def __init__(self, files: Sequence[str], name: str, pad: bool = True) -> None:
        self._cache = Path(files[1]).with_name("compiled")
        if name in _ON_OPENVINO:
            self._faces = openvino_peer.YuNet(files[0], self._cache, **_ON_OPENVINO[name])
        else:
            self._detector, self._faces = cv2.FaceDetectorYN.create(files[0], "", (320, 240), 0.7), self._by_opencv
        self._pads = [network(path, name, self._cache) for path in files[2:] if pad]
        self._decoder = ThreadPoolExecutor(1)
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
        run = network(path, name, self._cache)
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

    def crop(self, picture: np.ndarray) -> np.ndarray:
        return self._align(picture, self.detect(picture)[4:])

    def enroll(self, photo: bytes, reduction: int = 1) -> np.ndarray:
        return self.embed(self.crop(decode(photo, reduction)))

    def compare(self, first: bytes, second: bytes, reduction: int = 1) -> float:
        """The photos are decoded side by side, as edgefr's are."""
        later = self._decoder.submit(decode, second, reduction)
        return float(self.enroll(first, reduction) @ self.embed(self.crop(later.result())))

    def pad(self, index: int, crop: np.ndarray, swapped: bool = False) -> float:
        return attack_score(self._pads[index](cv2.dnn.blobFromImage(crop, swapRB=swapped))[0])

    def attack(self, picture: np.ndarray, box: np.ndarray, swapped: bool = False) -> float:
        crops = (context(picture, box, scale) for scale in PAD_SCALES)
        return sum(self.pad(index, crop, swapped) for index, crop in enumerate(crops)) / len(PAD_SCALES)

    def frame(self, picture: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The attack score, the embedding and the box."""
        face = self.detect(picture)
        return self.attack(picture, face[:4]), self.embed(self._align(picture, face[4:])), face[:4]

    def verify(
        self, reference: np.ndarray, frames: Sequence[np.ndarray], checked: int, slow_pad: Callable | None = None
    ) -> float:
        """The mean match score. It keeps no rules and no log.

        The last `checked` frames get the whole attack check: PAD with red and blue swapped, and any `slow_pad`.
        """
        results = [self.frame(frame) for frame in frames]
        for frame, (_, _, box) in list(zip(frames, results, strict=True))[-checked:]:
            self.attack(frame, box, swapped=True)
            if slow_pad:
                slow_pad(frame, box)
        return float(np.mean([embedding @ reference for _, embedding, _ in results]))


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
        "compare": lambda: stock.compare(first, others[0]),
        "compare reduced": lambda: stock.compare(first, others[0], 4),
        "explain": lambda: float(
            papers_loop(stock.embed, stock.crop(decode(first)), stock.crop(decode(others[0])), 8)[0]
        ),
        "verify": lambda: stock.verify(stock.enroll(first), list(map(decode, others)), checked=3),
    }
    print(json.dumps({"score": actions[action]()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
