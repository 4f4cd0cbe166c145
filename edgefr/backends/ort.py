"""ONNX Runtime on the CPU."""

from __future__ import annotations

import os
from collections.abc import Callable

import onnxruntime as ort

from edgefr.backends.library import LibraryBackend, Network
from edgefr.core.errors import ModelError
from edgefr.models.manifest import INPUT, OUTPUT, Model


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


class OrtBackend(LibraryBackend):
    name = "onnxruntime"

    def _load(self, model: Model, graph: Callable[[], bytes], shape: tuple[int, ...], threads: int) -> Network:
        owner = os.getpid() if threads > 1 else None  # a session without threads of its own survives a fork
        return self._weights.get((model, threads, owner), lambda: _open(model, graph(), threads))


def _open(model: Model, graph: bytes, threads: int) -> Network:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Sessions take turns, so one's idle threads must not spin while the next one works.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, its usual int8 products saturate at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = open_session(model, graph, options, "CPUExecutionProvider")
    return lambda image: session.run([OUTPUT], {INPUT: image})[0]
