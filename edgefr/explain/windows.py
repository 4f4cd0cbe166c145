"""The grid of smooth windows in which a band is removed."""

import numpy as np

GRID = 7


def windows(size: int) -> np.ndarray:
    """(GRID², size, size) of raised cosines that sum to 1, so that removing a band in all removes it whole."""
    place = ((np.arange(size) + 0.5) * GRID / size - 0.5).clip(0, GRID - 1)
    profiles = np.cos(np.pi / 2 * np.abs(place - np.arange(GRID)[:, None]).clip(0, 1)) ** 2
    return np.einsum("iy,jx->ijyx", profiles, profiles).reshape(-1, size, size).astype(np.float32)
