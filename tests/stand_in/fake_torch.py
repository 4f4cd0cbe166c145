"""torch on the stand-in. Its "CUDA" tensors are CPU tensors, which share memory with CuPy's arrays as on a GPU.

Outside a capture, an operator waits for its stream and runs at once. In a capture it becomes a node of the graph.
"""

import contextlib
import functools
import sys
import threading

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from stand_in import memory, streams
from stand_in.cuda_api import new_handle, runtime
from stand_in.graphs import Node
from stand_in.rules import CudaError, forbid_in_capture

_aten = torch.ops.aten
_RENAMING = (_aten._unsafe_view.default, _aten.empty.memory_format)  # like views, they launch nothing
_PRODUCTS = (_aten.convolution.default, _aten.mm.default, _aten.addmm.default, _aten.bmm.default)


class Stream:
    def __init__(self, handle=None):
        self.cuda_stream = new_handle() if handle is None else handle

    def synchronize(self):
        runtime.streamSynchronize(self.cuda_stream)

    def wait_stream(self, other):
        streams.wait(self.cuda_stream, streams.record(other.cuda_stream))


class _ThisThread(threading.local):
    stream = None  # outside every `torch.cuda.stream`, torch is left to itself


_this_thread = _ThisThread()


def _current_stream():
    return _this_thread.stream or Stream(0)


def _compute(operator, arguments, keywords):
    """Products of float16 are summed in float32, as on tensor cores. A CPU is also far quicker at that."""
    if operator in _PRODUCTS and arguments[0].dtype == torch.float16:
        return operator(*tree_map_only(torch.Tensor, torch.Tensor.float, arguments), **keywords).half()
    return operator(*arguments, **keywords)


def _capture(operator, arguments, keywords, stream):
    """Adds the operator's nodes to the graph, and gives the tensors that each replay will fill."""
    if operator is _aten._local_scalar_dense.default:
        forbid_in_capture("reading a tensor's value")
    in_place = operator._schema.is_mutable
    results = arguments[0] if in_place else _compute(operator, arguments, keywords)

    def run():
        with _disable_current_modes(), torch.no_grad():
            values = _compute(operator, arguments, keywords)
            if not in_place:
                for result, value in zip(tree_leaves(results), tree_leaves(values), strict=True):
                    result.copy_(value)

    name = operator.overloadpacket.__name__
    streams.enqueue(stream, Node("torch", name, run))
    # On a GPU, cuDNN's convolution leaves the bias to a second kernel.
    if operator is _aten.convolution.default and arguments[2] is not None:
        streams.enqueue(stream, Node("torch", "bias", lambda: None))
    return results


class _OnTheCurrentStream(TorchDispatchMode):
    def __torch_dispatch__(self, operator, kinds, arguments=(), keywords=None):
        stream, keywords = _current_stream().cuda_stream, keywords or {}
        if operator.is_view or operator in _RENAMING:
            return operator(*arguments, **keywords)
        if streams.is_capturing(stream):
            return _capture(operator, arguments, keywords, stream)
        forbid_in_capture("a torch operator on another stream")
        streams.drain(stream)
        return _compute(operator, arguments, keywords)


@contextlib.contextmanager
def _use_stream(stream):
    outer, _this_thread.stream = _this_thread.stream, stream
    try:
        with contextlib.nullcontext() if outer else _OnTheCurrentStream():
            yield
    finally:
        _this_thread.stream = outer


class CUDAGraph:
    handle = None

    def replay(self):
        runtime.graphLaunch(self.handle, _current_stream().cuda_stream)
        if _this_thread.stream is None:  # the operators that follow there do not wait for anything
            streams.drain(0)

    def __del__(self):
        if self.handle and not sys.is_finalizing():
            with contextlib.suppress(CudaError):  # it is recorded
                runtime.graphExecDestroy(self.handle)


@contextlib.contextmanager
def _capture_graph(graph, stream=None, capture_error_mode="global"):
    stream = stream or Stream()
    runtime.deviceSynchronize()
    runtime.streamBeginCapture(stream.cuda_stream)
    try:
        with _use_stream(stream):
            yield
    finally:
        graph.handle = runtime.streamEndCapture(stream.cuda_stream)


def _with_the_cpu_for_cuda(function):
    """`function`, with the CPU in place of any CUDA device among its arguments."""

    def replaced(value):
        return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

    @functools.wraps(function)
    def call(*arguments, **keywords):
        return function(*map(replaced, arguments), **{name: replaced(value) for name, value in keywords.items()})

    return call


def _as_tensor(data, *arguments, real=torch.as_tensor, **keywords):
    """A CuPy array's tensor shares its memory, and keeps it alive."""
    if isinstance(data, torch.Tensor) or not hasattr(data, "__cuda_array_interface__"):
        return real(data, *arguments, **keywords)
    if not data.flags.c_contiguous:
        raise NotImplementedError("the stand-in shares only contiguous arrays with torch")
    shared = memory.array_at(data.data.ptr, data.shape, data.dtype, "a tensor").view(_OwnedArray)
    shared.owner = data
    return torch.from_numpy(shared)


class _OwnedArray(np.ndarray):
    owner = None


def _is_available():
    """torch's own code must go on believing that there is no GPU, or it would start the real CUDA."""
    return sys._getframe(1).f_globals["__name__"].partition(".")[0] != "torch"


def install() -> None:
    cuda = torch.cuda
    cuda.is_available, cuda.synchronize = _is_available, runtime.deviceSynchronize
    cuda.Stream = cuda.ExternalStream = Stream
    cuda.stream, cuda.current_stream = _use_stream, _current_stream
    cuda.CUDAGraph, cuda.graph = CUDAGraph, _capture_graph
    torch.as_tensor = _with_the_cpu_for_cuda(_as_tensor)
    torch.tensor = _with_the_cpu_for_cuda(torch.tensor)
    torch.compile = lambda function, **options: function  # on a GPU it writes Triton kernels
    torch.Tensor.to = _with_the_cpu_for_cuda(torch.Tensor.to)
