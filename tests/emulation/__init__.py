"""A `Host` whose kernels run in another process, built for an instruction set that this machine may lack."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgefr import _native
from edgefr.ops.cuda import KERNELS
from edgefr.ops.host import Host

_ARM = ("aarch64-linux-gnu-g++", "-O3", "-fno-schedule-insns", "-static")
_CHECKED = ("-O1", "-fsanitize=address,undefined", "-fno-sanitize=pointer-overflow", "-fno-sanitize-recover=all")


class Target(NamedTuple):
    layer: str
    lanes: int
    compiler: tuple[str, ...]
    emulator: tuple[str, ...] = ()

    def missing_program(self):
        return next((name for name in (*self.compiler[:1], *self.emulator[:1]) if not shutil.which(name)), None)

    def build(self, program):
        """Returns the command that runs it."""
        source = Path(__file__).with_name("runner.cpp")
        layer = [f'-DEDGEFR_VECTORS="{self.layer}.h"', f"-DEDGEFR_LANES={self.lanes}"]
        options = ["-std=c++17", "-fno-math-errno", "-ffp-contract=off", "-Wall", "-Wextra", "-Wno-psabi", "-Werror"]
        subprocess.run(
            [*self.compiler, *options, *layer, "-pthread", f"-I{KERNELS}", source, "-o", program], check=True
        )
        return [*self.emulator, program]


# Each Arm build runs on a processor that has nothing newer than it needs.
TARGETS = {
    "neon": Target("neon", 4, _ARM, ("qemu-aarch64", "-cpu", "cortex-a72")),
    "neondot": Target("neon", 4, (*_ARM, "-march=armv8.2-a+dotprod"), ("qemu-aarch64", "-cpu", "cortex-a76")),
    "plain8": Target("plain", 8, ("clang++", "-O2")),
    "plain16": Target("plain", 16, ("c++", *_CHECKED)),
}


def _pointer_offsets(kind, start=0):
    """The structs' only unsigned 64-bit fields are their pointers."""
    if kind.names:
        return [at for name in kind.names for at in _pointer_offsets(kind[name], start + kind.fields[name][1])]
    return [start] if kind == np.uintp else []


class EmulatedHost(Host):
    """It copies every array that it has been shown to the other process, and back."""

    def __init__(self, command, threads=1):
        super().__init__(threads, crewed=True)
        self._command, self._arrays = command, {}

    def show(self, *arrays):
        self._arrays |= {id(array): array for array in arrays}

    def buffer(self, *form, **options):
        buffer = super().buffer(*form, **options)
        self.show(buffer.array)
        return buffer

    def place(self, picture):
        self.show(picture)
        return super().place(picture)

    def launch(self, operation, parameters):
        self.show(parameters)
        super().launch(operation, parameters)

    def _run(self, launches, count):
        kind = _native.layouts["launch"]
        listed = np.frombuffer((ctypes.c_char * (count * kind.itemsize)).from_address(launches), kind)
        arrays = [listed, self._workspace, self._memory, *self._arrays.values()]
        regions = [array.reshape(-1).view(np.uint8) for array in arrays]
        pointers, kept = [], []
        for index, array in enumerate(arrays):
            for start in range(0, array.nbytes, array.itemsize) if array.dtype.names else ():
                for offset in _pointer_offsets(array.dtype, start):
                    pointer = regions[index][offset : offset + 8].view(np.uintp)
                    if address := int(pointer[0]):
                        pointers += [index, offset, *_locate(regions, address)]
                        kept.append((pointer, address))
        head = [self.threads, count, len(regions), len(pointers) // 4, *map(len, regions), *pointers]
        with tempfile.NamedTemporaryFile() as file:
            file.writelines([np.array(head, np.int64), *regions])
            file.flush()
            subprocess.run([*self._command, file.name], check=True)
            file.seek(8 * len(head))
            for region in regions:
                file.readinto(region)
        for pointer, address in kept:
            pointer[0] = address


def _locate(regions, address):
    """The region that holds it, and how far in."""
    places = ((index, address - region.ctypes.data) for index, region in enumerate(regions))
    return next((index, offset) for index, offset in places if 0 <= offset < max(len(regions[index]), 1))
