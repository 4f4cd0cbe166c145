"""ONNX Runtime on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort

from edgefr.backends.base import check_output, tolerates_half
from edgefr.errors import ModelError
from edgefr.models.cache import cached
from edgefr.models.manifest import INPUT, OUTPUT, Model
from edgefr.ops.device import Buffer, Device, Work

_SMALL_BYTES = 12 * 2**20  # a PAD model this small gains little from threads, and runs beside the embedder instead
_TWICE_BYTES = 64 * 2**20  # a model up to this size is loaded a second time, for batches

Map = Callable[..., Iterator[None]]


def _cpu_graph(model: Model, data: bytes, half: bool) -> bytes:
    # Importing onnx takes longer than the rest of a start, so it waits for a miss in the cache.
    from edgefr.models.blocked import keep_blocked
    from edgefr.models.prepare import prepare

    graph = prepare(data, model.manifest, half, half_input=False)
    if not half:
        keep_blocked(graph)
    return graph.serialize()


def open_session(model: Model, graph: bytes, options: ort.SessionOptions, provider: object) -> ort.InferenceSession:
    ort.disable_telemetry_events()  # for a program that imported onnxruntime before edgefr
    options.log_severity_level = 4  # errors are raised, and need not be printed too
    try:
        session = ort.InferenceSession(graph, options, providers=[provider], enable_fallback=False)
    except Exception as error:  # its errors share no base class
        raise ModelError(f"ONNX Runtime cannot load {model.manifest.name}: {error}") from error
    session.disable_fallback()
    session._model_bytes = None  # kept only to fall back with, and as large as the weights
    return session


class OrtRunner:
    def __init__(self, session: ort.InferenceSession, model: Model, source: Buffer, target: Buffer, each: Map) -> None:
        self._session, self._model, self._source, self._target = session, model, source.array, target.array
        self._each = each

    def _run(self, index: int) -> None:
        (values,) = self._session.run([OUTPUT], {INPUT: self._source[index : index + 1]})
        target = self._target[index]
        if values.size != target.size:
            check_output(self._model, values.shape, target.shape)
        target[...] = values.reshape(target.shape)

    def enqueue(self, stream: int) -> None:
        """One image at a time: a batch is no faster, and its activations take memory."""
        list(self._each(self._run, range(len(self._source))))


class OrtBackend:
    name = "onnxruntime"

    def __init__(self, device: Device, threads: int, half: bool) -> None:
        self.device, self.half, self._threads = device, half, threads
        self._pool = ThreadPoolExecutor(threads, "edgefr batches")
        self._sessions: dict[tuple[Model, int], ort.InferenceSession] = {}  # by their threads
        self._sizes: dict[Model, int] = {}  # of the graphs, in bytes

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer) -> OrtRunner:
        graph = None
        if model not in self._sizes:
            self._sizes[model] = len(graph := self._graph(model))
        size = self._sizes[model]
        # Threads that each take whole images never wait for one another, which is faster and far steadier.
        spread = 1 < self._threads <= source.shape[0] and size < _TWICE_BYTES
        threads = 1 if spread or (model.manifest.role == "pad" and size < _SMALL_BYTES) else self._threads
        if (model, threads) not in self._sessions:
            self._sessions[model, threads] = _open(model, graph or self._graph(model), threads)
        return OrtRunner(self._sessions[model, threads], model, source, target, self._pool.map if spread else map)

    def capture(self, work: Work) -> Work:
        return work

    def _graph(self, model: Model) -> bytes:
        half = self.half and tolerates_half(model)
        return cached(model, "graphs", half, lambda data: _cpu_graph(model, data, half))


def _open(model: Model, graph: bytes, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Sessions take turns, so one's idle threads must not spin while the next one works.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return open_session(model, graph, options, "CPUExecutionProvider")
