"""Lays fused layers' weights out for kernels/conv_net.h, in float32 or narrowed to 16 bits."""

from __future__ import annotations

import numpy as np

from edgefr.graph.fusing import Layer, Linear
from edgefr.graph.packed import ALIGNMENT, PANEL, Gather, PackedStep, packed_bytes

_LENGTH = 32000  # of an output's int16 weights, as of a pixel's values
_LEAST_NARROW = 32  # inputs and outputs, under which rounding costs more than int16 saves
_ROUNDED_ORDER = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]  # in which `round_pixels` writes channels


def _whole_panels(count: int) -> int:
    return count + -count % PANEL


def _padded(array: np.ndarray, *axes: int) -> np.ndarray:
    return np.pad(array, [(0, -size % PANEL * (axis in axes)) for axis, size in enumerate(array.shape)])


def _activation(linear: Linear) -> list[np.ndarray]:
    slopes = np.ones(len(linear.bias)) if linear.slopes is None else linear.slopes.astype(np.float64)
    return [_padded(values, 0) for values in (linear.bias, (1 + slopes) / 2, (1 - slopes) / 2)]


def _lengths(matrix: np.ndarray, axis: int) -> np.ndarray:
    return np.sqrt(np.square(matrix, dtype=np.float64).sum(axis))


def _divided(matrix: np.ndarray, by: np.ndarray) -> np.ndarray:
    return matrix / np.where(by == 0, 1, by)


def _as_int16(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights in panels, each output's scale, and each input's gain.

    A network may hold a channel at any scale and undo that in the next weights. The gains take such scales out, so
    that a large channel with small weights does not take the others' bits.
    """
    gains = _lengths(_divided(matrix, _lengths(matrix, 1)[:, None]), 0)
    matrix = _divided(matrix, gains)
    scales = _lengths(matrix, 1) / _LENGTH
    whole = np.rint(np.nan_to_num(_divided(matrix, scales[:, None]))).astype(np.int16)  # the scale keeps any NaN
    whole = whole.reshape(len(matrix), -1, PANEL)[..., _ROUNDED_ORDER]
    return whole.reshape(len(matrix) // PANEL, PANEL, -1, 2).swapaxes(1, 2), scales, gains


def _product(layer: Layer, linear: Linear, step: PackedStep, narrow: bool) -> tuple[np.ndarray, list[np.ndarray]]:
    """The weights and the activation. It sets the step's depth and precision."""
    kernel = _padded(linear.kernel, 0) if layer.gather == Gather.PLANES else _padded(linear.kernel, 0, 1)
    matrix = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    step.depth, scales = matrix.shape[1], np.ones(len(matrix), np.float32)
    step.narrow = narrow and layer.gather != Gather.PLANES and min(matrix.shape) >= _LEAST_NARROW
    if step.narrow and layer.gather != Gather.MATRIX:
        weights, scales, gains = _as_int16(matrix)
        return weights, [*_activation(linear), scales, gains]
    if step.narrow:
        scales = np.abs(matrix).max(axis=1) / np.float32(2**15)  # which keeps small weights out of the subnormals
        matrix = _divided(matrix, scales[:, None])
    panels = matrix.astype(np.float16 if step.narrow else np.float32).reshape(-1, PANEL, step.depth).swapaxes(1, 2)
    return panels, [*_activation(linear), scales]


def pack(layers: list[Layer], narrow: bool) -> bytes:
    """What `PackedNet` reads. With `narrow`, products are in int16 and fully connected weights in float16."""
    numbers: dict[Layer | None, int] = {None: -1, **{layer: index for index, layer in enumerate(layers)}}
    steps, values = [], list[bytes]()

    def store(array: np.ndarray) -> int:
        start = sum(map(len, values))
        values.append(array.tobytes() + bytes(-array.nbytes % ALIGNMENT))
        return start

    for layer in layers:
        channels = _whole_panels(layer.channels)
        depth = layer.channels if layer.gather == Gather.OUTPUT else channels
        step = PackedStep(layer.gather, numbers[layer.source], channels, depth, layer.kernel, layer.stride, layer.pad)
        step.other, step.shortcut = numbers[layer.other], numbers[layer.shortcut]
        if layer.depthwise is not None:
            taps = _padded(layer.depthwise.kernel, 0).reshape(-1, layer.kernel**2).T
            step.taps = store(np.concatenate([taps, *_activation(layer.depthwise)], axis=None, dtype=np.float32))
        if layer.product is not None:
            weights, activation = _product(layer, layer.product, step, narrow)
            step.weights, step.activation = store(weights), store(np.concatenate(activation, dtype=np.float32))
        steps.append(step)
    return packed_bytes(steps, values)
