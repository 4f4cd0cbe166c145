"""Loads and launches kernels, within the limits that a GPU sets."""

import ctypes
import math
from dataclasses import dataclass

from stand_in import device, memory, streams
from stand_in.compiler import shared_library
from stand_in.graphs import Node
from stand_in.ptx import Translation
from stand_in.rules import violation

_SHARED_WITHOUT_ASKING = 48 * 1024
_MOST_THREADS, _MOST_BLOCKS_IN_Y_OR_Z = 1024, 65535


@dataclass(frozen=True)
class Launch:
    """One run of a kernel. Instructions are PTX's, which a GPU's assembler expands or merges."""

    name: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    longest_thread: int  # the most instructions that one thread ran
    longest_path: int  # the same with waiting: a block's slowest thread between each two barriers, added up


launches: list[Launch] = []  # those that have run, in graphs too


class _MachineLaunch(ctypes.Structure):
    """`Launch` of kernels/stand_in/machine.h."""

    _fields_ = (
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("shared_bytes", ctypes.c_uint32),
        ("parameters", ctypes.c_void_p),
        ("memory_start", ctypes.c_uint64),
        ("memory_bytes", ctypes.c_uint64),
        ("granules", ctypes.c_void_p),
        ("longest_thread", ctypes.c_uint64),
        ("longest_path", ctypes.c_uint64),
        ("fault", ctypes.c_char * 128),
    )


class Kernel:
    """One function of a PTX module, compiled for the CPU."""

    def __init__(self, module: str, name: str) -> None:
        translation = Translation(module, name)
        self._name, self._run = name, ctypes.CDLL(shared_library(translation.code)).run
        self._parameter_sizes, self._static_shared = translation.parameter_sizes, translation.static_shared_bytes
        self._most_dynamic_shared = _SHARED_WITHOUT_ASKING - self._static_shared

    def allow_dynamic_shared(self, size: int) -> None:
        if self._static_shared + size > device.SHARED_BYTES[device.capability]:
            raise violation(f"more shared memory for {self._name} than sm_{device.capability} has")
        self._most_dynamic_shared = size

    def launch(self, grid, block, dynamic_shared: int, stream: int, parameters: int) -> None:
        """Enqueues a run. `parameters` is the address of an array of pointers, whose values are copied at once."""
        if dynamic_shared > self._most_dynamic_shared:
            raise violation(f"a launch of {self._name} with more shared memory than it has asked for")
        if min(*grid, *block) < 1 or math.prod(block) > _MOST_THREADS or max(grid[1:]) > _MOST_BLOCKS_IN_Y_OR_Z:
            raise violation(f"a launch of {self._name} with the grid {grid} and the block {block}")
        pointer_array = ctypes.c_void_p * len(self._parameter_sizes)
        given = zip(pointer_array.from_address(parameters), self._parameter_sizes, strict=True)
        values = [ctypes.create_string_buffer(ctypes.string_at(address, size)) for address, size in given]

        def run() -> None:
            pointers = pointer_array(*map(ctypes.addressof, values))
            arena = (memory.START, memory.BYTES, memory.granules.ctypes.data)
            state = _MachineLaunch(
                grid, block, self._static_shared + dynamic_shared, ctypes.addressof(pointers), *arena
            )
            self._run(ctypes.byref(state))
            if state.fault:
                raise violation(f"{self._name}, because of {state.fault.decode()}")
            launches.append(Launch(self._name, grid, block, state.longest_thread, state.longest_path))

        streams.enqueue(stream, Node("kernel", self._name, run))
