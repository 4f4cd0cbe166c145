"""The launcher for `rough_scores`, and the 8-bit rows that it reads."""

from __future__ import annotations

import math

import numpy as np

from edgefr.ops.device import struct
from edgefr.ops.host import launch_alone

_QUERY_STEPS = 32767
_FLOAT_ERROR = 1e-5  # generous, for the few float32 roundings on the way


def encode_rows(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the codes and scales of unit embeddings, and the most by which a rough score of any of them is off."""
    steps = np.abs(embeddings).max(axis=1) / np.float32(127)
    scaled = embeddings / steps[:, None]
    codes = np.rint(scaled)
    scaled -= codes
    # By Cauchy and Schwarz, rounding a vector moves a score by no more than the length of what was rounded off.
    of_rows = float((np.sqrt(np.einsum("ij,ij->i", scaled, scaled)) * steps).max())
    of_query = 0.5 * math.sqrt(embeddings.shape[1]) / _QUERY_STEPS
    return codes.astype(np.int8), steps / np.float32(_QUERY_STEPS), of_rows + of_query * (1 + of_rows) + _FLOAT_ERROR


def rough_scores(codes: np.ndarray, scales: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Returns each row's approximate product with `query`, which is at most of unit length."""
    rows, width = codes.shape
    assert codes.dtype == np.int8 and codes.flags.c_contiguous and query.shape == (width,)
    assert scales.dtype == np.float32 and scales.flags.c_contiguous and scales.shape == (rows,)
    steps, out = np.rint(query.clip(-1, 1) * _QUERY_STEPS).astype(np.int16), np.empty(rows, np.float32)
    arrays = {"codes": codes, "scales": scales, "query": steps, "out": out}
    addresses = {name: array.ctypes.data for name, array in arrays.items()}
    launch_alone("rough_scores", struct("rough_scores", **addresses, rows=rows, width=width))
    return out
