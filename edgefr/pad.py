"""From a PAD model's outputs to attack scores."""

from __future__ import annotations

import numpy as np

from edgefr.models.manifest import Model


def attack_scores(model: Model, logits: np.ndarray) -> np.ndarray:
    """1 − P(bona fide), over the last axis: from 0 (bona fide) to 1 (attack), as in BSI TR-03121."""
    logits = logits.astype(np.float64)
    if logits.shape[-1] == 1:
        return 0.5 - 0.5 * np.tanh(logits[..., 0] / 2)
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return 1 - odds[..., model.manifest.output.bona_fide] / odds.sum(axis=-1)
