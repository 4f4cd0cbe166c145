"""Random changes to pictures, on BGR arrays. Every draw comes from the generator that is passed in."""

from __future__ import annotations

import functools

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from edgefr.models.manifest import Input

_LUMA = np.array([0.114, 0.587, 0.299])


def normalised(crops: Tensor, spec: Input) -> Tensor:
    """(n, size, size, 3) BGR bytes to a network's input, as `Tensor` in kernels/tensor.h does it."""
    ordered = crops.flip(-1) if spec.colour == "rgb" else crops
    mean, std = (torch.tensor(values, device=crops.device) for values in (spec.mean, spec.std))
    return ((ordered - mean) / std).permute(0, 3, 1, 2)


def log_uniform(random: Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def recolour(
    picture: np.ndarray,
    gain: np.ndarray | float = 1,
    lift: np.ndarray | float = 0,
    saturation: float = 1,
    gamma: float = 1,
) -> np.ndarray:
    if gamma != 1:
        picture = cv2.LUT(picture, (255 * np.linspace(0, 1, 256) ** gamma + 0.5).astype(np.uint8))
    mix = (saturation * np.eye(3) + (1 - saturation) * _LUMA) * np.reshape(gain, (-1, 1))
    return cv2.transform(picture, np.column_stack([mix, np.broadcast_to(lift, 3)]))


def jitter_colour(picture: np.ndarray, random: Generator, strength: float = 1) -> np.ndarray:
    """Brightness, contrast and saturation, and a shift of each channel."""
    brightness, contrast, saturation = 1 + strength * random.uniform(-0.2, 0.2, 3)
    lift = (1 - contrast) * 128 * brightness + strength * random.uniform(-10, 10, 3)
    return recolour(picture, brightness * contrast, lift, saturation)


def rotate(picture: np.ndarray, random: Generator, degrees: float) -> np.ndarray:
    height, width = picture.shape[:2]
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), random.uniform(-degrees, degrees), 1)
    return cv2.warpAffine(picture, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def mirror_half(picture: np.ndarray, random: Generator) -> np.ndarray:
    """Mirrored, half of the time."""
    return cv2.flip(picture, 1) if random.random() < 0.5 else picture


def cut_out_patch(picture: np.ndarray, random: Generator) -> np.ndarray:
    side = int(random.uniform(0.1, 0.25) * len(picture))
    top, left = random.integers(0, len(picture) - side, 2)
    patched = picture.copy()
    patched[top : top + side, left : left + side] = random.integers(0, 256, 3)
    return patched


@functools.cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).standard_normal((1024, 1024, 3), np.float32)


def noise_like(picture: np.ndarray, random: Generator) -> np.ndarray:
    """Unit normal noise for a picture of up to 768×768. A window on a stored field is far quicker than drawing."""
    top, left = random.integers(0, 256, 2)
    return _noise()[top : top + picture.shape[0], left : left + picture.shape[1]]


def smooth_field(shape: tuple[int, ...], random: Generator, cells: int) -> np.ndarray:
    """(height, width, 1) of slowly changing values, about unit normal."""
    coarse = random.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)[..., None]


def through_camera(picture: np.ndarray, random: Generator) -> np.ndarray:
    """Another camera's exposure, white balance, focus, sharpening, noise and compression."""
    if random.random() < 0.6:
        gain = log_uniform(random, 0.6, 1.4) * np.exp(random.normal(0, 0.05, 3))
        picture = recolour(
            picture, gain, random.uniform(-8, 8), random.uniform(0.7, 1.15), log_uniform(random, 0.75, 1.3)
        )
    focus = random.random()
    if focus < 0.3:
        picture = cv2.GaussianBlur(picture, (0, 0), random.uniform(0.4, 1.1))
    elif focus < 0.5:
        amount = random.uniform(0.3, 1.2)
        picture = cv2.addWeighted(picture, 1 + amount, cv2.GaussianBlur(picture, (0, 0), 1.2), -amount, 0)
    if random.random() < 0.5:
        picture = cv2.addWeighted(picture, 1, noise_like(picture, random), random.uniform(1, 6), 0, dtype=cv2.CV_8U)
    if random.random() < 0.5:
        encoded = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(40, 96))])[1]
        picture = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
    return picture


def as_bytes(picture: np.ndarray) -> np.ndarray:
    """Rounded, and clipped to 0 to 255."""
    return cv2.add(picture, (0.0,) * 4, dtype=cv2.CV_8U)  # type: ignore[call-overload]


def random_colour(random: Generator, darkest: float, lightest: float, spread: float) -> np.ndarray:
    """A grey level in that range, with each channel off by a factor of about e to the `spread`."""
    return (random.uniform(darkest, lightest) * np.exp(random.normal(0, spread, 3))).clip(0, 255)
