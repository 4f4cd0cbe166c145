"""Copies between host and device, which behave differently for pinned and for pageable host memory."""

import ctypes
from dataclasses import dataclass

from stand_in import memory, streams
from stand_in.graphs import Node
from stand_in.rules import violation

# By cudaMemcpyKind: the node's kind, and whether the source and the target are on the device.
_DIRECTIONS = {1: ("upload", False, True), 2: ("download", True, False), 3: ("copy", True, True)}


@dataclass(frozen=True)
class Transfer:
    """One copy across the bus."""

    size: int  # bytes
    pinned: bool


transfers: dict[str, list[Transfer]] = {"upload": [], "download": []}  # those that have run, in graphs too


def _rows(address: int, pitch: int, height: int) -> list[int]:
    return [address + row * pitch for row in range(height)]


def copy_rows(target, target_pitch, source, source_pitch, width, height, direction, stream) -> None:
    """Enqueues a copy of `height` rows of `width` bytes, as cudaMemcpy2DAsync does."""
    on_device = tuple(memory.kind_of(address) == memory.DEVICE for address in (source, target))
    possible = {tuple(ends): kind for kind, *ends in _DIRECTIONS.values()}
    if on_device not in possible or (direction in _DIRECTIONS and _DIRECTIONS[direction][1:] != on_device):
        raise violation("a copy whose addresses are not where its direction says")
    if width > min(source_pitch, target_pitch):
        raise violation("a copy of rows that are wider than their pitch")
    kind, pinned = possible[on_device], memory.holds(source) and memory.holds(target)
    if not pinned and streams.is_capturing(stream):
        raise violation("a copy with pageable memory in a capture")
    sources, targets = _rows(source, source_pitch, height), _rows(target, target_pitch, height)
    # The driver has staged pageable memory by the time that the call returns. Pinned memory is read later.
    staged = None if memory.holds(source) else [ctypes.string_at(row, width) for row in sources]

    def run() -> None:
        for rows in (sources, targets):
            if memory.holds(rows[0]):
                memory.check_allocated(rows[0], rows[-1] + width - rows[0], "a copy")
        for row, contents in zip(targets, staged or sources, strict=True):
            ctypes.memmove(row, contents, width)
        if kind in transfers:
            transfers[kind].append(Transfer(width * height, pinned))

    streams.enqueue(stream, Node(kind, kind, run))
    if not memory.holds(target):  # a download to pageable memory returns only when it is done
        streams.drain(stream)


def fill(address: int, value: int, size: int, stream: int) -> None:
    """Enqueues what cudaMemsetAsync does."""

    def run() -> None:
        memory.check_allocated(address, size, "a memset")
        ctypes.memset(address, value, size)

    if size:
        streams.enqueue(stream, Node("memset", "memset", run))
