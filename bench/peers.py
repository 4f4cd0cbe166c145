"""The alternatives on a CPU: OpenCV's face classes and stock ONNX Runtime, on the same weights."""

from __future__ import annotations

import cv2
import numpy as np
import onnx
import onnxruntime as ort

from edgefr.backends.choose import default_threads
from edgefr.models.pack import Pack
from edgefr.models.store import locate, read_model

TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
SETTINGS = ("default", "no spinning", "spinning stops")


def stock_session(data: bytes, setting: str) -> ort.InferenceSession:
    """Only what the published file needs to run at its best: its weights as constants, dequantised once."""
    model = onnx.load_model_from_string(data)
    del model.graph.input[1:]
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, default_threads()
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0" if setting == "no spinning" else "1")
    options.add_session_config_entry("session.force_spinning_stop", "1" if setting == "spinning stops" else "0")
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def align(picture: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    matrix = cv2.estimateAffinePartial2D(landmarks.reshape(5, 2), TEMPLATE, method=cv2.LMEDS)[0]
    return cv2.warpAffine(picture, matrix, (112, 112))


def context(picture: np.ndarray, box: np.ndarray, scale: float) -> np.ndarray:
    whole = np.array(picture.shape[1::-1])
    size = box[2:] * min(scale, *(whole / box[2:]))
    corner = (box[:2] + (box[2:] - size) / 2).clip(0, whole - size)
    (left, top), (right, bottom) = corner.astype(int), (corner + size).astype(int)
    return cv2.resize(picture[top:bottom, left:right], (80, 80))


class Stock:
    """The standard pack, as its models' own examples run it."""

    def __init__(self, pack: Pack, setting: str) -> None:
        self._embedder = stock_session(read_model(pack.embedder), setting)
        self._pads = [(stock_session(read_model(model), setting), model.crop.scale) for model in pack.pad]
        self._detector = cv2.FaceDetectorYN.create(str(locate(pack.detector)), "", (320, 240), 0.7)

    def detect(self, picture: np.ndarray) -> np.ndarray:
        scale = 320 / max(picture.shape[:2])
        small = cv2.resize(picture, None, fx=scale, fy=scale)
        self._detector.setInputSize(small.shape[1::-1])
        faces = self._detector.detect(small)[1]
        return faces[faces[:, 2].argmax(), :14] / scale

    def embed(self, crop: np.ndarray) -> np.ndarray:
        planes = np.ascontiguousarray(crop[..., ::-1].transpose(2, 0, 1)[None], np.float32)
        embedding = self._embedder.run(None, {"data": planes})[0][0]
        return embedding / np.linalg.norm(embedding)

    def enroll(self, photo: np.ndarray) -> np.ndarray:
        return self.embed(align(photo, self.detect(photo)[4:]))

    def frame(self, picture: np.ndarray) -> tuple[float, np.ndarray]:
        face, attack = self.detect(picture), 0.0
        for session, scale in self._pads:
            odds = np.exp(session.run(None, {"input": cv2.dnn.blobFromImage(context(picture, face[:4], scale))})[0][0])
            attack += (1 - odds[1] / odds.sum()) / len(self._pads)
        return attack, self.embed(align(picture, face[4:]))


def papers_loop(embed, first: np.ndarray, second: np.ndarray, width: float) -> np.ndarray:
    """The score, then the score without each L2 band: a NumPy FFT, and one embedding at a time."""
    size = len(first)
    radius = np.hypot(np.fft.fftfreq(size, 1 / size)[:, None], np.fft.rfftfreq(size, 1 / size))[..., None]
    spectra = [np.fft.rfft2(crop, axes=(0, 1)) for crop in (first, second)]
    scores = [embed(first) @ embed(second)]
    for low in np.arange(0, radius.max(), width):
        keep = (radius <= low) | (radius > low + width)
        one, other = (embed(np.fft.irfft2(spectrum * keep, axes=(0, 1))) for spectrum in spectra)
        scores.append(one @ other)
    return np.array(scores)
