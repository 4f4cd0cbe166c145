"""The launcher for `mask_bands`: crops in, every band-masked copy out, as a network's input."""

from __future__ import annotations

import numpy as np

from edgefr import _native
from edgefr.core.bands import UNMASKED, Bands
from edgefr.models.manifest import Input
from edgefr.ops.cuda import Cuda
from edgefr.ops.device import Buffer, Device, struct, tensor_struct

_FFT_PIXELS = {"cpu": 2**17, "cuda": 2**21}  # transformed at once, which bounds the scratch memory


def fourier_basis(size: int) -> np.ndarray:
    """Q, not normalised: a row of ones, a cosine and a sine row for each frequency, and the Nyquist row."""
    row = np.arange(size)[:, None]
    angle = 2 * np.pi * ((row + 1) // 2) * np.arange(size) / size
    return np.where((row % 2 == 0) & (row > 0), np.sin(angle), np.cos(angle))


class FilterBank:
    """Fills `out` (count × slots, 3, size, size) from `images` (count, size, size, 3).

    Slot 0 of each image is the image itself, and slot i + 1 lacks band i. With no `bands` there is only slot 0.
    """

    def __init__(self, device: Device, spec: Input, dtype: np.dtype, count: int, bands: Bands | None) -> None:
        assert spec.crop is not None
        self._device, self._size = device, spec.crop.size
        size = self._size
        ranges = UNMASKED if bands is None else bands.ranges(size)
        self.slots = len(ranges)
        self.images = device.buffer((count, size, size, 3), np.uint8, mirrored=True)
        self.out = device.buffer((count * self.slots, 3, size, size), dtype)
        tensor = tensor_struct(self.out, spec)
        bands = bands or Bands()
        self._fused = isinstance(device, Cuda) and _native.mask_covers(size)
        if self._fused:
            basis = np.pad(fourier_basis(size), ((0, 0), (0, _native.mask_pitch(size) - size)))
            self._basis, self._ranges = self._constant(basis.astype(np.float16)), self._constant(ranges)
            self._parameters = struct(
                "mask_bands",
                images=self.images,
                basis=self._basis,
                ranges=self._ranges,
                squared=bands.power == 2,
                out=tensor,
            )
        else:
            measures, edges = bands.measures(size), ranges[1:, :, None, None, None]
            self._keep = device.xp.asarray((measures <= edges[:, 0]) | (measures > edges[:, 1]))
            self._gain, self._bias = (device.xp.asarray(tensor[key].reshape(3, 1, 1)) for key in ("gain", "bias"))
            self._order = slice(None, None, -1 if tensor["rgb"] else 1)

    def _constant(self, value: np.ndarray) -> Buffer:
        buffer = self._device.buffer(value.shape, value.dtype, mirrored=True)
        buffer.host[...] = value
        self._device.upload(buffer)
        return buffer

    def mask(self, crops: np.ndarray) -> None:
        self._device.synchronize()  # an earlier upload may still be reading the host's copy
        self.images.host[...] = crops
        self._device.upload(self.images)
        self.enqueue()

    def enqueue(self) -> None:
        if self._fused and isinstance(self._device, Cuda):
            self._device.launch_mask_bands(self._size, (3, self.slots, self.images.shape[0]), self._parameters)
        else:
            self._by_fft()

    def _by_fft(self) -> None:
        """NumPy's FFT on the host, and cuFFT on a GPU. No band holds DC, so normalising may come first."""
        xp, size = self._device.xp, self._size
        planes = self.images.array[..., self._order].transpose(0, 3, 1, 2).astype(np.float32, order="C")
        planes *= self._gain
        planes += self._bias
        out = self.out.array.reshape(len(planes), self.slots, 3, size, size)
        out[:, 0] = planes
        if self.slots == 1:
            return
        spectra = xp.fft.rfft2(planes)[:, None]
        step = max(1, _FFT_PIXELS[self._device.name] // (len(planes) * size**2))
        for first in range(0, self.slots - 1, step):
            out[:, 1 + first : 1 + first + step] = xp.fft.irfft2(
                spectra * self._keep[first : first + step], (size, size)
            )
