"""ONNX Runtime's CUDA provider, for a session that is bound to device memory and to the caller's stream."""

import numpy as np
import onnxruntime

from stand_in import memory, networks, streams
from stand_in.graphs import Node
from stand_in.rules import forbid_in_capture, violation

_PROVIDER = "CUDAExecutionProvider"


class Binding:
    def __init__(self):
        self.tensors = {}  # the address, shape and type of each, by name

    def bind_input(self, name, place, index, dtype, shape, address):
        if (place, index) != ("cuda", 0):
            raise violation(f"a CUDA session's tensor on {place}:{index}")
        self.tensors[name] = (address, tuple(shape), np.dtype(dtype))

    bind_output = bind_input


class CudaSession:
    def __init__(self, data, provider_options):
        self._network, self._stream = networks.load(data), int(provider_options["user_compute_stream"])

    def get_providers(self):
        return [_PROVIDER, "CPUExecutionProvider"]

    def disable_fallback(self):
        pass

    def io_binding(self):
        return Binding()

    def run_with_iobinding(self, binding, options):
        forbid_in_capture("a session's run, which may allocate,")
        network = self._network
        source, target = binding.tensors[network.input_name], binding.tensors[network.output_name]

        def run():
            values = network.run(memory.array_at(*source, "a session's input"))
            if (values.shape, values.dtype) != target[1:]:
                raise violation(f"a session's output of {values.shape} {values.dtype}, bound as {target[1:]}")
            memory.array_at(*target, "a session's output")[...] = values

        streams.enqueue(self._stream, Node("session", "session", run))


def _open_session(data, options=None, providers=None, **more):
    if providers and isinstance(providers[0], tuple) and providers[0][0] == _PROVIDER:
        return CudaSession(data, providers[0][1])
    return networks.InferenceSession(data, options, providers=providers, **more)


def install() -> None:
    onnxruntime.InferenceSession = _open_session
    onnxruntime.get_available_providers = lambda: [_PROVIDER, "CPUExecutionProvider"]
    onnxruntime.preload_dlls = lambda: None
