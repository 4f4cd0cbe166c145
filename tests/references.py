"""Plain float64 versions of the kernels, written from the definitions."""

import numpy as np


def masked_images(image, width, norm):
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


def grey_levels(tensor, spec):
    """A network's input (n, 3, size, size), back as BGR pictures."""
    pictures = tensor.astype(np.float64).transpose(0, 2, 3, 1) * spec.std + spec.mean
    return pictures[..., ::-1] if spec.colour == "rgb" else pictures


def similarity_transform(source, target):
    """The 2×3 least-squares similarity."""
    rows = [row for x, y in source for row in ([x, -y, 1, 0], [y, x, 0, 1])]
    a, b, x, y = np.linalg.lstsq(np.array(rows), np.ravel(target), rcond=None)[0]
    return np.array([[a, -b, x], [b, a, y]])
