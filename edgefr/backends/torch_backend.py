"""torch: float16 under a CUDA graph on a GPU, and float32 on the CPU."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from edgefr.backends.base import Weights, check_output, tolerates_half
from edgefr.backends.torch_graph import TorchGraph
from edgefr.graph.loading import load_graph
from edgefr.models.manifest import Model
from edgefr.ops.cuda import Cuda, capturing
from edgefr.ops.device import Buffer, Device, Work

Network = Callable[[torch.Tensor], torch.Tensor]

_CPU_BATCH = 4  # bounds the memory of activations
_flags_lock = threading.Lock()  # cuDNN's flags are the whole process's
_WARM_UPS = 3  # cuDNN's search, cuBLAS's workspace and compilation cannot happen inside a capture


def _on(stream: int) -> AbstractContextManager[object]:
    return torch.cuda.stream(torch.cuda.ExternalStream(stream)) if stream else nullcontext()


class TorchRunner:
    def __init__(self, network: Network, model: Model, source: Buffer, target: Buffer, compiled: bool) -> None:
        self._model, self._buffers = model, (source, target)
        place = "cpu" if isinstance(source.array, np.ndarray) else "cuda"
        step = _CPU_BATCH if place == "cpu" else source.shape[0]
        # Both share the buffers' memory.
        inputs, outputs = (torch.as_tensor(buffer.array, device=place).split(step) for buffer in self._buffers)
        networks = {len(part): network for part in inputs}
        if compiled:
            networks = {size: _compile(network, inputs[0][:size]) for size in networks}
        self._parts = [(networks[len(x)], x, y) for x, y in zip(inputs, outputs, strict=True)]

    def enqueue(self, stream: int) -> None:
        with _on(stream), torch.no_grad():
            for network, source, target in self._parts:
                values = network(source)
                check_output(self._model, tuple(values.shape), tuple(target.shape))
                target.copy_(values.reshape(target.shape))


def _compile(network: Network, example: torch.Tensor) -> Network:
    from torch.fx.experimental.proxy_tensor import make_fx

    with torch.no_grad():
        return torch.compile(make_fx(lambda x: network(x))(example), dynamic=False, fullgraph=True)


class TorchBackend:
    def __init__(self, device: Device, compiled: bool, half: bool, weights: Weights | None = None) -> None:
        self._gpu = device.name == "cuda"
        self.name = "torch-compiled" if compiled else "torch"
        self.device = device
        self.half = half
        self._compiled = compiled
        self._weights = weights or Weights()

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float16 if self._gpu and self.half and tolerates_half(model) else np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer, quick: bool = False) -> TorchRunner:
        def load() -> TorchGraph:
            precision = torch.float16 if self.half and tolerates_half(model) else torch.float32
            network = TorchGraph(load_graph(model), model.manifest.name, torch.device(self.device.name), precision)
            self.device.synchronize()  # other streams will read the weights too
            return network

        with _on(self.device.stream):
            return TorchRunner(self._weights.get(model, load), model, source, target, self._compiled)

    def on_new_stream(self) -> TorchBackend:
        return TorchBackend(self.device.new_stream(), self._compiled, self.half, self._weights)

    def close(self) -> None:
        self._weights.clear()
        self.device.close()

    def capture(self, work: Work) -> Work:
        if not isinstance(self.device, Cuda):
            return work
        graph, replayed_on = torch.cuda.CUDAGraph(), self.device.stream
        # TF32 has float16's precision, which the networks that stay in float32 do not tolerate.
        precise = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)
        # torch keeps one cuBLAS workspace for each stream, and frees it with any graph that was captured there.
        with _flags_lock, precise, self.device.capture_streams() as streams:
            for _ in range(_WARM_UPS):
                work()
            self.device.synchronize()
            stream = torch.cuda.ExternalStream(self.device.stream)
            # torch does the capturing, because its allocator must keep the activations' memory for the graph.
            with capturing(torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")):
                work()

        def replay(kept_alive: object = (work, streams)) -> None:  # `work` holds the buffers and the weights
            with _on(replayed_on):
                graph.replay()

        return replay
