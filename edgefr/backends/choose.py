"""From `device=` and `backend=` to a backend. A GPU that is asked for never becomes the CPU."""

from __future__ import annotations

import ctypes
import importlib
import logging
import os
from importlib.util import find_spec

from edgefr.backends.base import Backend
from edgefr.core.errors import DeviceError, InputError
from edgefr.ops.cuda import Cuda, compute_capability
from edgefr.ops.host import Host
from edgefr.ops.instructions import PRECISIONS, usable_instructions

# `auto` takes the first that is installed. Compiling takes minutes at each cold start, so it has to be asked for.
BACKENDS = {
    "cuda": ("tensorrt", "tensorrt-rtx", "torch", "onnxruntime", "torch-compiled"),
    "cpu": ("native", "openvino", "onnxruntime", "torch", "numpy", "torch-compiled"),
}
# `native` on an instruction set that is named, as for measuring what an older processor would get.
HELD_BACK = {f"native-{instructions}": instructions for instructions in PRECISIONS}
# Each one's module, and what brings it.
_NEEDS = {
    "tensorrt": ("tensorrt", "edgefr's `tensorrt` extra"),
    "tensorrt-rtx": ("tensorrt_rtx", "edgefr's `tensorrt-rtx` extra"),
    "torch": ("torch", "edgefr's `torch` extra"),
    "torch-compiled": ("torch", "edgefr's `torch` extra"),
    "onnxruntime": ("onnxruntime", "onnxruntime"),
    "numpy": ("onnx", "onnx"),
    **dict.fromkeys(("native", *HELD_BACK), ("onnx", "onnx")),
    "openvino": ("openvino", "edgefr's `openvino` extra"),
}
_RTX_CAPABILITIES = (75, 80, 86, 89, 120, 121)
_ANY_GPU_EXTRA = "edgefr's `tensorrt` or `torch` extra"


def default_threads() -> int:
    """The networks are too small to gain from more than 8."""
    return min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def has_gpu_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True


def gpu_problem() -> str | None:
    """Why no CUDA device can be used, if so."""
    if find_spec("cupy") is None:
        return f"CuPy is not installed: install {_ANY_GPU_EXTRA}"
    if not has_gpu_driver():  # before importing CuPy, which is slow and large
        return "no NVIDIA driver is found: install one"
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:  # a missing driver or library, or no device
        return f"CUDA finds no GPU ({' '.join(str(error).split())[:120]}): check its driver with nvidia-smi"
    return None


def _runs_on(place: str, name: str) -> bool:
    return ("native" if name in HELD_BACK else name) in BACKENDS[place]


def backend_problem(place: str, name: str) -> str | None:
    """Why this backend cannot run on this device, if so."""
    module, package = _NEEDS[name]
    if not _runs_on(place, name):
        return f"the {name} backend does not run there"
    if find_spec(module) is None:
        return f"{module} is not installed: install {package}"
    if name in HELD_BACK and HELD_BACK[name] not in usable_instructions():
        return f"this processor has only {', '.join(f'native-{each}' for each in usable_instructions())}"
    if place == "cpu":
        return None
    if problem := gpu_problem():
        return problem
    if name == "tensorrt-rtx" and compute_capability() not in _RTX_CAPABILITIES:
        return "TensorRT-RTX does not run on this GPU: install edgefr's `tensorrt` extra"
    if module == "torch" and not importlib.import_module("torch").cuda.is_available():
        return "this torch cannot use the GPU: install a CUDA build of torch"
    if (
        module == "onnxruntime"
        and "CUDAExecutionProvider" not in importlib.import_module(module).get_available_providers()
    ):
        return "this onnxruntime is the CPU's: install onnxruntime-gpu in its place"
    return None


def choose(device: str = "auto", backend: str | None = None) -> tuple[str, str]:
    """The device and the backend that will be used."""
    if device not in ("auto", *BACKENDS):
        raise InputError(f"expected the device auto, cpu or cuda, got {device!r}")
    if backend not in (None, "auto", *_NEEDS):
        raise InputError(f"expected one of the backends {', '.join(_NEEDS)}, got {backend!r}")
    named, problem = None if backend == "auto" else backend, None
    places = [place for place in BACKENDS if not named or _runs_on(place, named)] if device == "auto" else [device]
    for place in places:
        for name in [named] if named else BACKENDS[place]:
            if not (found := backend_problem(place, name)):
                if problem and place == "cpu" and not named and has_gpu_driver():
                    logging.getLogger("edgefr").warning("this machine's GPU is not used, because %s", problem)
                return place, name
            if named or place == "cpu":
                problem = found
        if place == "cuda" and not named:
            problem = gpu_problem() or f"no GPU backend is installed: install {_ANY_GPU_EXTRA}"
    raise DeviceError(f"cannot use the device {place}: {problem}")


def open_backend(
    device: str = "auto", backend: str | None = None, threads: int | None = None, precision: str = "auto"
) -> Backend:
    """`precision` auto is fp16 on a GPU, int8 or int16 in `native`, and else fp32. On a CPU, fp16 is for measuring."""
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= 1024):
        raise InputError(f"expected from 1 to 1024 threads, got {threads!r}")
    if precision not in ("auto", "fp32", "fp16"):
        raise InputError(f"expected the precision auto, fp32 or fp16, got {precision!r}; `edgefr quantize` gives int8")
    place, name = choose(device, backend)
    gpu, threads = place == "cuda", threads or default_threads()
    half = gpu if precision == "auto" else precision == "fp16"
    if half and not gpu and backend in (None, "auto") and name in ("native", "openvino"):
        name = choose(place, "onnxruntime")[1]
    if half and name in ("native", *HELD_BACK, "openvino", "numpy"):
        raise InputError(f"the {name} backend has no fp16")
    if name.startswith("tensorrt"):
        from edgefr.backends.trt_backend import TrtBackend

        return TrtBackend(name, Cuda(), half)
    if name.startswith("torch"):
        from edgefr.backends.torch_backend import TorchBackend

        return TorchBackend(Cuda() if gpu else Host(), name == "torch-compiled", half)
    if gpu:
        from edgefr.backends.ort_gpu import OrtGpuBackend

        return OrtGpuBackend(Cuda(overlap=False), half)
    if name.startswith("native"):
        from edgefr.backends.native import NativeBackend

        return NativeBackend(Host(threads, crewed=True, instructions=HELD_BACK.get(name)), exact=precision != "auto")
    if name == "openvino":
        from edgefr.backends.openvino_backend import OpenVinoBackend

        return OpenVinoBackend(Host(threads))
    if name == "onnxruntime":
        from edgefr.backends.ort import OrtBackend

        return OrtBackend(Host(threads), half)
    from edgefr.backends.numpy_backend import NumpyBackend

    return NumpyBackend(Host())
