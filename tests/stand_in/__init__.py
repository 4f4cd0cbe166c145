"""A stand-in for an NVIDIA GPU, which runs the GPU code on a CPU. docs/development.md says what it can show.

The real CuPy and NVRTC work on a CUDA runtime that is written in Python. From the bottom up:

    device, rules, memory             which GPU it is, what is forbidden, and what is allocated
    graphs, streams                   what is captured, and what is waiting to run
    instructions, ptx, compiler       NVRTC's PTX, translated to C++ and compiled with kernels/stand_in/
    kernels, copies                   the work that streams carry
    cuda_api, cupy_hooks              CUDA's functions, and how CuPy comes to call them
    networks, fake_*                  TensorRT, torch.cuda and ONNX Runtime's CUDA provider, with the CPU's arithmetic
    counters                          what a test reads, through the `stand_in` fixture
    plugin, __main__                  `pytest --simulate`, and `python -m stand_in` for any other program

Nothing here imports edgefr: it finds a driver and libraries, as it would on a machine with a GPU.
"""

import functools
from importlib.util import find_spec


@functools.cache
def install(capability: int = 90) -> None:
    """Gives this process a GPU of this compute capability. It has to come before CuPy is imported."""
    from stand_in import cupy_hooks, device, fake_onnxruntime, fake_tensorrt

    device.capability = capability
    cupy_hooks.install()
    fake_tensorrt.install()
    fake_onnxruntime.install()
    if find_spec("torch"):
        from stand_in import fake_torch

        fake_torch.install()
