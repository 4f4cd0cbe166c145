"""From an embedder's outputs to match scores."""

from __future__ import annotations

import numpy as np

from edgefr.core.errors import DeviceError


def unit(outputs: np.ndarray) -> np.ndarray:
    """Embeddings of length 1, along the last axis."""
    lengths = np.sqrt(np.square(outputs, dtype=np.float64).sum(axis=-1, keepdims=True))
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise DeviceError("the embedder gave an embedding that is zero or not finite")
    return (outputs / lengths).astype(np.float32)


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine of unit embeddings, along the last axis."""
    return np.multiply(first, second, dtype=np.float64).sum(axis=-1).clip(-1, 1)
