"""Explanations of an embedder that is any Python callable."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from edgefr.core.bands import Bands
from edgefr.core.errors import InputError
from edgefr.core.results import Origin
from edgefr.engine.scores import similarity, unit
from edgefr.explain.influence import Explanation
from edgefr.explain.masking import assemble
from edgefr.media.images import ImageLike, load_image
from edgefr.models.manifest import Crop, Input
from edgefr.ops.host import Host
from edgefr.ops.mask_bands import FilterBank

_BATCH = 32
_MAX_SIZE = 512


def explain_crops(
    embed: Callable[[np.ndarray], ArrayLike], reference: ImageLike, probe: ImageLike, band: float = 8, norm: str = "l2"
) -> Explanation:
    """Explains the cosine score of two aligned crops. No model is loaded.

    `embed` takes up to 32 crops, (n, size, size, 3) BGR float32 in grey levels, and gives (n, dimensions).
    Masked crops are neither rounded nor clipped, so they may pass 0 and 255.
    """
    bands, first, second = Bands(band, norm), load_image(reference), load_image(probe)
    size = len(first)
    if not first.shape == second.shape == (size, size, 3) or size > _MAX_SIZE:
        raise InputError(f"expected square crops of one size up to {_MAX_SIZE}, got {first.shape} and {second.shape}")
    spec = Input(None, "bgr", (0, 0, 0), (1, 1, 1), Crop("aligned", size))
    bank = FilterBank(Host(), spec, np.dtype(np.float32), 2, bands)
    bank.mask(np.array([first, second]))
    images, outputs = bank.out.array.transpose(0, 2, 3, 1), []
    for start in range(0, len(images), _BATCH):
        batch = np.ascontiguousarray(images[start : start + _BATCH])
        outputs.append(output := np.array(embed(batch), np.float64))
        if output.ndim != 2 or len(output) != len(batch):
            raise InputError(f"expected the callable to give ({len(batch)}, dimensions), got {output.shape}")
    scores = similarity(*unit(np.concatenate(outputs)).reshape(2, bank.slots, -1))
    origin = Origin(pack=getattr(embed, "__name__", type(embed).__name__), backend="a Python callable")
    return assemble("match", scores, bands, None, None, origin, reference=first, probe=second)
