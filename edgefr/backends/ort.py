"""ONNX Runtime on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import onnxruntime as ort

from edgefr import _native
from edgefr.backends.base import Weights, check_output, tolerates_half
from edgefr.core.errors import ModelError
from edgefr.graph.loading import GRAPH_CODE, load_graph
from edgefr.models.cache import CacheEntry
from edgefr.models.manifest import INPUT, OUTPUT, Model
from edgefr.ops.conv_stack import MAGIC, ConvStack, PackedLayers, conv_stack_bytes
from edgefr.ops.device import Buffer, Host, Work

_CODE = (*GRAPH_CODE, "edgefr.graph.blocked", "edgefr.graph.conv_stack", "edgefr.ops.conv_stack", __name__)
_SMALL_BYTES = 12 * 2**20
_TWICE_BYTES = 64 * 2**20  # a model up to this size is loaded a second time, for batches

Network = Callable[[np.ndarray, int | None], np.ndarray]  # of one image, and of the thread that has it to itself


def _cpu_graph(model: Model, half: bool) -> bytes:
    # These import onnx, which takes longer than the rest of a start, so they wait for a miss in the cache.
    from edgefr.graph.blocked import keep_blocked
    from edgefr.graph.conv_stack import pack_conv_stack

    graph = load_graph(model, half, half_input=False)
    if not half:
        crop = model.manifest.input.crop
        if _native.conv_stack_lanes and crop and (packed := pack_conv_stack(graph, crop.size)):
            return conv_stack_bytes(*packed)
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
    """One image at a time: a batch is no faster, and its activations take memory."""

    def __init__(self, network: Network, model: Model, source: Buffer, target: Buffer, spread: Host | None) -> None:
        self._network, self._model, self._source, self._target = network, model, source.array, target.array
        self._spread = spread

    def _run(self, indices: Iterable[int], thread: int | None) -> None:
        for index in indices:
            values, target = self._network(self._source[index], thread), self._target[index]
            if values.size != target.size:
                check_output(self._model, values.shape, target.shape)
            target[...] = values.reshape(target.shape)

    def enqueue(self, stream: int) -> None:
        count, shared = len(self._source), 0
        if self._spread is not None:
            # Threads that each take whole images never wait for one another, which is faster and far steadier.
            shared = count - count % self._spread.threads
            self._spread.together(partial(self._run, iter(range(shared))))
        self._run(range(shared, count), None)


class OrtBackend:
    """ONNX Runtime, but for the networks that kernels/conv_stack.h runs faster."""

    name = "onnxruntime"

    def __init__(self, device: Host, half: bool, weights: Weights | None = None) -> None:
        self.device, self.half, self._weights = device, half, weights or Weights()
        self._stacks: dict[Model, ConvStack] = {}  # each has this stream's scratch memory

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer) -> OrtRunner:
        model, part = model.shared_network()
        graph, threads = functools.cache(partial(self._graph, model)), self.device.threads
        size, packed = self._weights.get(model, lambda: (len(graph()), _packed_layers(graph())))
        spread = 1 < threads <= source.shape[0] and size < _TWICE_BYTES
        # A small network gains little from a second thread. A PAD model runs beside the embedder instead.
        if spread or (size < _SMALL_BYTES and (model.manifest.role == "pad" or threads == 2)):
            threads = 1
        network: Network
        if packed is None:
            network = self._weights.get((model, threads), lambda: _open(model, graph(), threads))
        else:
            network = self._stacks.setdefault(model, ConvStack(self.device, packed)).run
        if part != slice(None):
            network = partial(_part_of, network, part)
        return OrtRunner(network, model, source, target, self.device if spread else None)

    def capture(self, work: Work) -> Work:
        return work

    def on_new_stream(self) -> OrtBackend:
        return OrtBackend(self.device.new_stream(), self.half, self._weights)

    def close(self) -> None:
        self._weights.clear()
        self.device.close()

    def _graph(self, model: Model) -> bytes:
        half = self.half and tolerates_half(model)
        options = [half, _native.conv_stack_lanes > 0, str(_native.layouts["layer"])]
        return CacheEntry("graphs", model, options, _CODE).read_or_build(lambda: _cpu_graph(model, half))


def _packed_layers(graph: bytes) -> PackedLayers | None:
    return PackedLayers(graph) if graph.startswith(MAGIC) else None


def _part_of(network: Network, part: slice, image: np.ndarray, thread: int | None) -> np.ndarray:
    return network(image, thread)[:, part]


def _open(model: Model, graph: bytes, threads: int) -> Network:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Sessions take turns, so one's idle threads must not spin while the next one works.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, its usual int8 products saturate at 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = open_session(model, graph, options, "CPUExecutionProvider")
    return lambda image, thread: session.run([OUTPUT], {INPUT: image[None]})[0]
