"""From the networks' outputs to match scores and attack scores."""

from __future__ import annotations

import numpy as np

from edgefr.core.errors import DeviceError
from edgefr.models.manifest import Model


def finite_copy(model: Model, outputs: np.ndarray) -> np.ndarray:
    if not np.isfinite(outputs).all():
        raise DeviceError(f"{model.manifest.name} gave an output that is not finite")
    return outputs.copy()


def unit(outputs: np.ndarray) -> np.ndarray:
    """Embeddings of length 1, along the last axis."""
    lengths = np.sqrt(np.square(outputs, dtype=np.float64).sum(axis=-1, keepdims=True))
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise DeviceError("the embedder gave an embedding that is zero or not finite")
    return (outputs / lengths).astype(np.float32)


def similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine of unit embeddings, along the last axis."""
    return np.multiply(first, second, dtype=np.float64).sum(axis=-1).clip(-1, 1)


def attack_scores(model: Model, logits: np.ndarray) -> np.ndarray:
    """1 − P(bona fide), over the last axis: from 0 (bona fide) to 1 (attack), as in BSI TR-03121."""
    logits = logits.astype(np.float64)
    if logits.shape[-1] == 1:
        return 0.5 - 0.5 * np.tanh(logits[..., 0] / 2)
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return 1 - odds[..., model.manifest.output.bona_fide] / odds.sum(axis=-1)
