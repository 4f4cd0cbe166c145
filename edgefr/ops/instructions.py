"""The CPU's operations come as one library for each instruction set. This finds and loads them."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path

from edgefr import _native
from edgefr.graph.packed import Precision

RunLaunches = Callable[[int, int, int, int], None]  # `edgefr_run` in kernels/cpu.cpp

# Each set, as CMakeLists.txt names it, with its fastest precision for a frame and for an explanation. int8 is faster
# than int16 only with an instruction that sums four products of bytes.
PRECISIONS: dict[str, tuple[Precision, Precision]] = {
    "avx512": ("int8", "int16"),
    "avxvnni": ("int8", "int16"),
    "avx2": ("int16", "int16"),
    "neondot": ("int8", "int16"),
    "neon": ("int16", "int16"),
    "plain": ("fp32", "fp32"),
}


def _library(instructions: str) -> Path:
    return Path(_native.__file__).with_name(f"cpu_{instructions}.kernels")


@functools.cache
def usable_instructions() -> tuple[str, ...]:
    """The sets that this processor runs and that the compiler could build, the fastest first."""
    return tuple(name for name in _native.supported_instructions() if _library(name).exists())


@functools.cache
def load_kernels(instructions: str) -> RunLaunches:
    """The function lets other Python threads run meanwhile."""
    assert instructions in usable_instructions()
    run = ctypes.CDLL(str(_library(instructions))).edgefr_run
    run.argtypes, run.restype = [ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p], None
    return run
