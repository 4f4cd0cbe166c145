"""The CPU's operations come as one library for each instruction set. This finds and loads them."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path

from edgefr import _native

RunLaunches = Callable[[int, int, int, int], None]  # `edgefr_run` in kernels/cpu.cpp

INSTRUCTIONS = ("avx512", "avxvnni", "avx2", "neondot", "neon", "plain")  # as CMakeLists.txt names them
# Those with an instruction that sums four products of bytes. On the others int8 is no faster than int16.
WITH_BYTE_PRODUCTS = ("avx512", "avxvnni", "neondot")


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
