"""From `device=` and `backend=` to a backend. A GPU that is asked for never becomes the CPU."""

from __future__ import annotations

import os
from importlib.util import find_spec

from edgefr.backends.base import Backend
from edgefr.errors import DeviceError, InputError
from edgefr.ops.cuda import Cuda
from edgefr.ops.device import Host

# In order of preference for each device.
BACKENDS = {"cuda": ("torch", "torch-compiled"), "cpu": ("onnxruntime", "torch", "torch-compiled")}
_MODULES = {"onnxruntime": "onnxruntime", "torch": "torch", "torch-compiled": "torch"}
_INSTALL = {"onnxruntime": "onnxruntime", "torch": "edgefr's `torch` extra"}


def default_threads() -> int:
    """The networks are too small to gain from more than 8."""
    return min(8, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def gpu_problem() -> str | None:
    """Why no CUDA device can be used, if so."""
    if find_spec("cupy") is None:
        return f"CuPy is not installed: install {_INSTALL['torch']}"
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:  # a missing driver or library, or no device
        return f"CUDA finds no GPU ({' '.join(str(error).split())[:120]}): install an NVIDIA driver"
    return None


def open_backend(device: str = "auto", backend: str | None = None, threads: int | None = None) -> Backend:
    if device not in ("auto", *BACKENDS):
        raise InputError(f"expected the device auto, cpu or cuda, got {device!r}")
    if backend not in (None, "auto", *_MODULES):
        raise InputError(f"expected one of the backends {', '.join(_MODULES)}, got {backend!r}")
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= 1024):
        raise InputError(f"expected from 1 to 1024 threads, got {threads!r}")
    problem = ""
    for place in BACKENDS if device == "auto" else [device]:
        names = [name for name in BACKENDS[place] if backend in (None, "auto", name)]
        installed = [name for name in names if find_spec(_MODULES[name])]
        if not names:
            problem = f"the {backend} backend does not run there"
        elif not installed:
            problem = f"{_MODULES[names[0]]} is not installed: install {_INSTALL[_MODULES[names[0]]]}"
        elif not (problem := (gpu_problem() or "") if place == "cuda" else ""):
            return _construct(installed[0], place, threads or default_threads())
    raise DeviceError(f"cannot use the device {place}: {problem}")


def _construct(name: str, place: str, threads: int) -> Backend:
    if name == "onnxruntime":
        from edgefr.backends.ort import OrtBackend

        return OrtBackend(Host(overlap=threads > 1), threads)
    from edgefr.backends.torch_backend import TorchBackend

    return TorchBackend(Cuda() if place == "cuda" else Host(), compiled=name == "torch-compiled")
