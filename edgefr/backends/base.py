"""What every backend provides."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Protocol, TypeVar

import numpy as np

from edgefr.core.errors import ModelError
from edgefr.core.forks import restart_after_fork
from edgefr.models.manifest import Model
from edgefr.ops.device import Buffer, Device, Work, never_free

FRAME_SIDE, LARGEST_SIDE = 320, 1280  # the detector's long side: as a rule, and at most
T = TypeVar("T")


class Runner(Protocol):
    """One network, bound at construction to the addresses of its input and its output.

    The caller owns both buffers. The output is valid once the stream has reached this point, and
    until the next `enqueue`.
    """

    def enqueue(self, stream: int) -> None: ...


class Backend(Protocol):
    """An engine on one stream of a device. To add one, write this protocol and list it in `choose`."""

    name: str
    half: bool  # whether the networks that tolerate it run in float16

    @property
    def device(self) -> Device: ...

    def input_type(self, model: Model) -> np.dtype:
        """Outputs are always float32."""

    def runner(self, model: Model, source: Buffer, target: Buffer, quick: bool = False) -> Runner:
        """`source` is (n, 3, height, width), normalised, or has 6 planes for a pair. `target` is (n, ...).

        `quick` allows the backend's coarsest arithmetic. That serves a frame's scores, but not their small differences.
        """

    def capture(self, work: Work) -> Work:
        """The fastest way to repeat `work`, which is one CUDA graph or one native call. It may run `work`."""

    def on_new_stream(self) -> Backend:
        """The same backend with the same weights, on a stream that another thread can use at the same time."""

    def close(self) -> None:
        """Frees the weights and ends the threads, for all its streams. Later work loads them again."""


class Weights:
    """The loaded networks that a backend's streams share. Each is loaded once, by the first thread that needs it."""

    def __init__(self) -> None:
        self._loaded: dict[Hashable, Any] = {}
        self._loading: dict[Hashable, threading.Lock] = {}
        restart_after_fork(self)

    def restart(self) -> None:
        never_free(list(self._loaded.values()))
        self._loading = {}

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        with self._loading.setdefault(key, threading.Lock()):
            if key not in self._loaded:
                self._loaded[key] = load()
            return self._loaded[key]

    def clear(self) -> None:
        self._loaded.clear()


def describe(backend: Backend, models: Iterable[Model] = (), quick: bool = True) -> str:
    """What runs `models`, as results name it: such as `tensorrt (cuda, fp16)`. See `Backend.runner` for `quick`."""
    if own := getattr(backend, "describe", None):  # of a backend that does not run all networks alike
        return own(models, quick)
    return f"{backend.name} ({backend.device.name}{', fp16' * backend.half})"


def largest_batch(side: int) -> int:
    """How many crops of this side a runner is given at most. It bounds the memory of a network's activations."""
    return min(64, max(1, 64 * 112**2 // side**2))


def tolerates_half(model: Model) -> bool:
    """In float16 the detector moves a box by 0.05% of its width, and that moves attack scores by up to 0.03."""
    return model.manifest.role != "detector"


def check_output(model: Model, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if np.prod(found) != np.prod(wanted):
        raise ModelError(f"{model.manifest.name}: by its manifest the output is {wanted}, but the graph gives {found}")
