"""What the backends on a CPU's inference libraries share: they differ only in how they open a graph."""

from __future__ import annotations

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from edgefr.backends.base import Weights, check_output, tolerates_half
from edgefr.graph.loading import GRAPH_CODE, load_graph
from edgefr.models.cache import CacheEntry
from edgefr.models.manifest import Model
from edgefr.ops.device import Buffer, Work
from edgefr.ops.host import Host

_CODE = (*GRAPH_CODE, __name__)
_SMALL_BYTES = 12 * 2**20
_TWICE_BYTES = 64 * 2**20  # a model up to this size is loaded a second time, for batches

Network = Callable[[np.ndarray], np.ndarray]  # of a batch of one image. Several threads may call it at once


def _graph_bytes(model: Model, half: bool) -> bytes:
    return load_graph(model, half, half_input=False).serialize()


def _part_of(network: Network, part: slice, image: np.ndarray) -> np.ndarray:
    return network(image)[:, part]


class LibraryRunner:
    """One image at a time: a batch is no faster, and its activations take memory."""

    def __init__(
        self, load: Callable[[], Network], model: Model, source: Buffer, target: Buffer, spread: Host | None
    ) -> None:
        self._load, self._model, self._source, self._target = load, model, source.array, target.array
        self._spread, self._network, self._process = spread, load(), os.getpid()

    def _run(self, indices: Iterable[int]) -> None:
        for index in indices:
            values, target = self._network(self._source[index : index + 1]), self._target[index]
            if values.size != target.size:
                check_output(self._model, values.shape, target.shape)
            target[...] = values.reshape(target.shape)

    def enqueue(self, stream: int) -> None:
        if self._process != os.getpid():  # a forked child could wait for ever on the library's missing threads
            self._network, self._process = self._load(), os.getpid()
        # Threads that each take whole images never wait for one another, which is faster and far steadier.
        work = partial(self._run, iter(range(len(self._source))))
        self._spread.together(work) if self._spread else work()


class LibraryBackend(ABC):
    name: str

    def __init__(self, device: Host, half: bool = False, weights: Weights | None = None) -> None:
        self.device, self.half, self._weights = device, half, weights or Weights()

    @abstractmethod
    def _load(self, model: Model, graph: Callable[[], bytes], shape: tuple[int, ...], threads: int) -> Network:
        """The network for inputs of this shape, from the shared weights if this process has loaded it."""

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer, quick: bool = False) -> LibraryRunner:
        model, part = model.shared_network()
        graph, threads = functools.cache(partial(self._graph, model)), self.device.threads
        size = self._weights.get(model, lambda: len(graph()))
        spread = 1 < threads <= source.shape[0] and size < _TWICE_BYTES
        # A small network gains little from a second thread. A PAD model runs beside the embedder instead.
        beside = not self.device.crewed and (model.manifest.role == "pad" or threads == 2)
        if spread or (size < _SMALL_BYTES and beside):
            threads = 1

        def load() -> Network:
            network = self._load(model, graph, (1, *source.shape[1:]), threads)
            graph.cache_clear()
            return network if part == slice(None) else partial(_part_of, network, part)

        return LibraryRunner(load, model, source, target, self.device if spread else None)

    def capture(self, work: Work) -> Work:
        return work

    def on_new_stream(self) -> LibraryBackend:
        return type(self)(self.device.new_stream(), self.half, self._weights)

    def close(self) -> None:
        self._weights.clear()
        self.device.close()

    def _graph(self, model: Model) -> bytes:
        half = self.half and tolerates_half(model)
        return CacheEntry("graphs", model, half, _CODE).read_or_build(lambda: _graph_bytes(model, half))
