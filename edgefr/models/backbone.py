"""Reads the published weights that a model's graph leaves out."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgefr.core.errors import ModelError
from edgefr.models.manifest import Backbone
from edgefr.models.store import read_checked


def read_backbone(backbone: Backbone, folders: Sequence[Path]) -> dict[str, np.ndarray]:
    """Returns the backbone's tensors by their names in its file, which is found or downloaded, and checked."""
    import safetensors.numpy

    data = read_checked(backbone, folders)
    try:
        return safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError) as error:  # a KeyError is for a type that NumPy lacks
        raise ModelError(f"cannot read {backbone.file} as a safetensors file: {error}") from error
