"""What every backend provides."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from edgefr.core.errors import ModelError
from edgefr.models.manifest import Model
from edgefr.ops.device import Buffer, Device, Work

FRAME_SIDE, LARGEST_SIDE = 320, 1280  # the detector's long side for a camera frame, and for a photo at most


class Runner(Protocol):
    """One network, bound at construction to the addresses of its input and its output.

    The caller owns both buffers. The output is valid once the stream has reached this point, and
    until the next `enqueue`.
    """

    def enqueue(self, stream: int) -> None: ...


class Backend(Protocol):
    name: str
    half: bool  # whether the networks that tolerate it run in float16

    @property
    def device(self) -> Device: ...

    def input_type(self, model: Model) -> np.dtype:
        """Outputs are always float32."""

    def runner(self, model: Model, source: Buffer, target: Buffer) -> Runner:
        """`source` is (n, 3, height, width), normalised, or has 6 planes for a pair. `target` is (n, ...)."""

    def capture(self, work: Work) -> Work:
        """The fastest way to repeat `work`, which on a GPU is one CUDA graph. It may run `work`."""


def largest_batch(side: int) -> int:
    """How many crops of this side a runner is given at most. It bounds the memory of a network's activations."""
    return min(64, max(1, 64 * 112**2 // side**2))


def tolerates_half(model: Model) -> bool:
    """In float16 the detector moves a box by 0.05% of its width, and that moves attack scores by up to 0.03."""
    return model.manifest.role != "detector"


def check_output(model: Model, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if np.prod(found) != np.prod(wanted):
        raise ModelError(f"{model.manifest.name}: by its manifest the output is {wanted}, but the graph gives {found}")
