"""Device memory and pinned host memory. No address is used twice, so that every use of freed memory is noticed."""

import ctypes
import math
import mmap
import threading

import numpy as np

from stand_in.rules import violation

UNKNOWN, PINNED, DEVICE = 0, 1, 2  # as cudaMemoryType numbers them
GRANULE = 256  # bounds are checked to this many bytes; kernels/stand_in/machine.h has the same number
BYTES = 256 * 2**30  # of addresses; only pages in use take memory
_ALIGNMENT = mmap.PAGESIZE
_POISONED_BYTES = 16 * 2**20  # of one allocation at most
_MAP_NORESERVE = 0x4000


def _reserve(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)


_arena = _reserve(BYTES)
START = ctypes.addressof(ctypes.c_char.from_buffer(_arena))
granules = np.frombuffer(_reserve(BYTES // GRANULE), np.uint8)  # the kind of each granule's memory

_lock = threading.RLock()
_sizes: dict[int, int] = {}  # by address
_next_offset = 0
in_use = {PINNED: 0, DEVICE: 0}  # bytes
peak = {PINNED: 0, DEVICE: 0}


def _granules_of(address: int, size: int) -> np.ndarray:
    return granules[(address - START) // GRANULE : math.ceil((address - START + size) / GRANULE)]


def allocate(size: int, kind: int) -> int:
    """The address of fresh memory, which is filled with NaN and followed by a gap."""
    global _next_offset
    with _lock:
        address = START + _next_offset
        _next_offset += (math.ceil(size / _ALIGNMENT) + 1) * _ALIGNMENT
        if _next_offset > BYTES:
            raise MemoryError("the stand-in GPU has used up its addresses")
        _sizes[address] = size
        _granules_of(address, size)[...] = kind
        in_use[kind] += size
        peak[kind] = max(peak[kind], in_use[kind])
    poison(address, size)
    return address


def release(address: int) -> None:
    with _lock:
        if address not in _sizes:
            raise violation("freeing memory that is not allocated")
        size = _sizes.pop(address)
        in_use[kind_of(address)] -= size
        _granules_of(address, size)[...] = UNKNOWN
        _arena.madvise(mmap.MADV_DONTNEED, address - START, size)


def poison(address: int, size: int) -> None:
    ctypes.memset(address, 0xFF, min(size, _POISONED_BYTES))


def holds(address: int) -> bool:
    """Whether CUDA ever gave out this address. Any other is pageable host memory."""
    return START <= address < START + BYTES


def kind_of(address: int) -> int:
    return int(granules[(address - START) // GRANULE]) if holds(address) else UNKNOWN


def check_allocated(address: int, size: int, user: str) -> None:
    if not (holds(address) and _granules_of(address, size).all()):
        raise violation(f"{user} on memory that is freed, out of bounds or not the device's")


def array_at(address: int, shape: tuple[int, ...], dtype, user: str) -> np.ndarray:
    """Device memory as a NumPy array, for `user` to compute on."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    check_allocated(address, size, user)
    return np.frombuffer(_arena, dtype, math.prod(shape), address - START).reshape(shape)
