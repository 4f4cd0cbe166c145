"""Plain float64 versions of the kernels, from their definitions. `doctor` and the tests hold the kernels to them."""

from __future__ import annotations

import numpy as np

from edgefr.models.manifest import Input

# Where ArcFace puts the five landmarks in a 112×112 crop, as pixel indices.
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


def masked_images(image: np.ndarray, width: float, norm: str) -> np.ndarray:
    """(1 + bands, size, size, 3): the image, then the image without each band."""
    frequency = np.abs(np.rint(np.fft.fftfreq(len(image)) * len(image)))
    u, v = np.meshgrid(frequency, frequency)
    radius = np.sqrt(u * u + v * v) if norm == "l2" else u + v
    spectrum = np.fft.fft2(image.astype(np.float64), axes=(0, 1))
    outputs = [image.astype(np.float64)]
    for band in range(int(np.ceil(radius.max() / width))):
        keep = (radius <= band * width) | (radius > (band + 1) * width)
        outputs.append(np.fft.ifft2(spectrum * keep[..., None], axes=(0, 1)).real)
    return np.array(outputs)


def grey_levels(tensor: np.ndarray, spec: Input) -> np.ndarray:
    """A network's input (n, 3, size, size), back as BGR pictures."""
    pictures = tensor.astype(np.float64).transpose(0, 2, 3, 1) * spec.std + spec.mean
    return pictures[..., ::-1] if spec.colour == "rgb" else pictures


def similarity_transform(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The 2×3 least-squares similarity."""
    rows = [row for x, y in source for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, x, y = np.linalg.lstsq(np.array(rows), np.ravel(target), rcond=None)[0]
    return np.array([[a, -b, x], [b, a, y]])


def halved(picture: np.ndarray) -> np.ndarray:
    """The mean of each 2×2 pixels."""
    return picture.reshape(len(picture) // 2, 2, -1, 2, 3).mean(axis=(1, 3))


def aligned(picture: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The bilinear 112×112 crop that takes `landmarks`, in pixel indices, nearest to the template."""
    to_picture = np.linalg.inv(np.vstack([similarity_transform(landmarks, TEMPLATE), [0, 0, 1]]))
    rows, columns = np.indices((112, 112))
    x, y, _ = np.tensordot(to_picture, [columns, rows, np.ones_like(rows)], 1)
    left, top = np.floor(x).astype(int), np.floor(y).astype(int)
    corners = [(left + across, top + down) for across in (0, 1) for down in (0, 1)]
    weighted = [picture[j, i] * ((1 - np.abs(x - i)) * (1 - np.abs(y - j)))[..., None] for i, j in corners]
    return np.sum(weighted, axis=0)


def white_balance_gains(samples: np.ndarray) -> np.ndarray:
    """For blue, green and red: those that make the sixth-power means of `samples` equal."""
    light = (samples.astype(np.float64) ** 6).mean(axis=(0, 1)) ** (1 / 6)
    return light.mean() / light
