"""Whether another face in a reference's photo is a second person, or only the main one's ghost portrait.

A guest who holds up someone else's card would otherwise become the reference, and match themselves.
"""

from __future__ import annotations

import numpy as np

from edgefr.core.settings import QualitySettings
from edgefr.engine.photo_files import AlignedFace
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.quality import reference_problems
from edgefr.engine.scores import similarity

_PALE = 0.5  # the darkest tones over the lightest. A face's are mostly under 0.3, and a ghost portrait's over 0.6
_PALE_THRESHOLD = 0.5  # of the match threshold. Under print, a ghost portrait often falls short of the whole
_BLOCK = 4  # pixels: wider than the strokes of the letters that are printed over a ghost portrait


def is_second_person(
    pipeline: Pipeline, main: np.ndarray, other: AlignedFace, threshold: float, limits: QualitySettings
) -> bool:
    """Whether `other` would enrol, and is not the person of the embedding `main`."""
    embedding = pipeline.embed([other.crop])[0, 0]
    if reference_problems(other.crop, embedding, pipeline.pack, other.width, limits):
        return False
    return bool(similarity(main, embedding) < (_PALE_THRESHOLD * threshold if _is_pale(other.crop) else threshold))


def _is_pale(crop: np.ndarray) -> bool:
    count = len(crop) // _BLOCK
    grey = crop[: count * _BLOCK, : count * _BLOCK].mean(axis=2)
    without_print = grey.reshape(count, _BLOCK, count, _BLOCK).max(axis=(1, 3))
    darkest, lightest = np.percentile(without_print, [3, 97])
    return bool(darkest > _PALE * lightest)
