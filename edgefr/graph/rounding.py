"""Rounds a product's weights to whole numbers, to suit kernels/network/rounding.h. It needs no data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_LENGTH = 32000  # of an output's int16 weights, as of a pixel's values
_MOST_TAPS = 25  # of a window whose pixels are taken to be alike
_MODERATE = 8  # times the median gain, or that many times less


@dataclass
class Rounded:
    whole: np.ndarray  # (outputs, depth)
    scales: np.ndarray  # of each output
    gains: np.ndarray  # of each input


def _lengths(matrix: np.ndarray, axis: int) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i" if axis else "ij,ij->j", matrix, matrix, dtype=np.float64))


def _divided(matrix: np.ndarray, by: np.ndarray) -> np.ndarray:
    return matrix / np.where(by == 0, 1, by).astype(np.float32)


def _gains(matrix: np.ndarray) -> np.ndarray:
    """A network may hold a channel at any scale and undo that in the next weights. The gains take such scales out, so
    that a large channel with small weights does not take the others' bits."""
    return _lengths(_divided(matrix, _lengths(matrix, 1)[:, None]), 0)


def _in_steps(matrix: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return np.nan_to_num(_divided(matrix, scales[:, None]), copy=False)  # the scale keeps any NaN


def to_shorts(matrix: np.ndarray) -> Rounded:
    gains = _gains(matrix)
    matrix = _divided(matrix, gains)
    scales = _lengths(matrix, 1) / _LENGTH
    return Rounded(np.rint(_in_steps(matrix, scales)).astype(np.int16), scales, gains)


def _balanced(exact: np.ndarray) -> np.ndarray:
    """Rounds so that the errors along the last axis add up to at most a half, by turning the closest calls."""
    whole = np.rint(exact)
    excess = np.rint((whole - exact).sum(axis=-1, keepdims=True))
    direction = np.sign(excess)
    ranks = np.argsort(np.argsort(direction * (exact - whole), axis=-1), axis=-1)
    return whole - direction * (ranks < np.abs(excess))


def to_bytes(matrix: np.ndarray, taps: int) -> Rounded:
    """The depth is `taps` pixels, one after another."""
    gains = _gains(matrix)
    if gains.any():  # the weights keep half of a moderate scale, which shares the error between them and the values
        gains /= np.sqrt((gains / np.median(gains[gains != 0])).clip(1 / _MODERATE, _MODERATE))
    matrix = _divided(matrix, gains)
    scales = np.abs(matrix).max(axis=1) / 127
    steps = _in_steps(matrix, scales)
    if 1 < taps <= _MOST_TAPS:  # neighbouring pixels are alike, so errors that cancel over the taps cancel in the sum
        steps = _balanced(steps.reshape(len(steps), taps, -1).swapaxes(1, 2)).swapaxes(1, 2).reshape(steps.shape)
    return Rounded(np.rint(steps).clip(-127, 127).astype(np.int8), scales, gains)
