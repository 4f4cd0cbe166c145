"""ONNX Runtime on the CPU."""

from __future__ import annotations

import numpy as np
import onnxruntime as ort

from edgefr.backends.base import check_output, tolerates_half
from edgefr.errors import ModelError
from edgefr.models.cache import cached
from edgefr.models.manifest import INPUT, OUTPUT, Model
from edgefr.ops.device import Buffer, Device, Work

_SMALL_BYTES = 4 * 2**20  # a PAD model this small gains little from threads, and runs beside the embedder instead
_BATCH_PIXELS = 40_000  # run at once: larger batches are no faster, and their activations take memory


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
    def __init__(self, session: ort.InferenceSession, model: Model, source: Buffer, target: Buffer) -> None:
        self._session, self._model, self._source, self._target = session, model, source.array, target.array
        self._step = max(1, _BATCH_PIXELS // (source.shape[2] * source.shape[3]))

    def enqueue(self, stream: int) -> None:
        for first in range(0, len(self._source), self._step):
            part = slice(first, first + self._step)
            (values,) = self._session.run([OUTPUT], {INPUT: self._source[part]})
            target = self._target[part]
            if values.shape != target.shape:
                check_output(self._model, values.shape, target.shape)
            target[...] = values.reshape(target.shape)


class OrtBackend:
    name = "onnxruntime"

    def __init__(self, device: Device, threads: int, half: bool) -> None:
        self.device, self.half = device, half
        self._threads = threads
        self._sessions: dict[Model, ort.InferenceSession] = {}

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer) -> OrtRunner:
        if model not in self._sessions:
            self._sessions[model] = self._open(model)
        return OrtRunner(self._sessions[model], model, source, target)

    def capture(self, work: Work) -> Work:
        return work

    def _open(self, model: Model) -> ort.InferenceSession:
        half = self.half and tolerates_half(model)
        graph = cached(model, "graphs", half, lambda data: _cpu_graph(model, data, half))
        options = ort.SessionOptions()
        options.intra_op_num_threads = (
            1 if model.manifest.role == "pad" and len(graph) < _SMALL_BYTES else self._threads
        )
        # Sessions take turns, so one's idle threads must not spin while the next one works.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return open_session(model, graph, options, "CPUExecutionProvider")
