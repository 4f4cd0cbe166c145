"""A CUDA device, through CuPy."""

from __future__ import annotations

import functools
import gc
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from edgefr import _native
from edgefr.core.results import Timings
from edgefr.ops.device import Buffer, Work

KERNELS = Path(_native.__file__).parent / "kernels"
_BLOCK = (32, 4)
_STAGING_BYTES = 32 * 2**20  # of pinned memory at most; a 4K frame fits
_PIECE_BYTES = 2**20  # of a picture: one piece crosses the bus while the next is being copied
_capture_lock = threading.Lock()


def kernel_source(file_name: str) -> tuple[str, tuple[str, ...]]:
    """A kernel file's text, and the options that NVRTC compiles it with."""
    # CuPy's disk cache is keyed by the text and the options, and would miss a change in a header.
    headers = xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sorted(KERNELS.rglob("*.*h"))))
    options = ("--std=c++17", f"-I{KERNELS}", f"-DEDGEFR_HEADERS=h{headers}")
    return (KERNELS / file_name).read_text(encoding="utf-8"), options


@functools.cache
def _kernel(file_name: str, name: str, *defines: str) -> Any:
    import cupy

    code, options = kernel_source(file_name)
    return cupy.RawKernel(code, name, options + defines)


@functools.cache
def _mask_kernel(size: int) -> Any:
    kernel = _kernel("mask_bands.cu", "mask_bands", f"-DEDGEFR_SIZE={size}")
    kernel.max_dynamic_shared_size_bytes = _native.mask_shared_bytes(size)
    return kernel


def compute_capability() -> int:
    import cupy

    return int(cupy.cuda.Device().compute_capability)


def gpu_identity() -> str:
    import cupy

    properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
    return (
        f"{properties['name'].decode()}, sm_{compute_capability()}, {properties['multiProcessorCount']} multiprocessors"
    )


@contextmanager
def capturing(capture: AbstractContextManager[object]) -> Iterator[None]:
    """Runs its block inside `capture`, which begins and ends a CUDA graph's capture.

    The collector is paused, because freeing an old graph or buffer there would spoil the capture. If the block
    fails, ending the capture fails too, and it is the block's error that says why.
    """
    with _capture_lock:
        collecting = gc.isenabled()
        gc.disable()
        try:
            capture.__enter__()
            try:
                yield
            except BaseException:
                with suppress(Exception):
                    capture.__exit__(None, None, None)
                raise
            capture.__exit__(None, None, None)
        finally:
            if collecting:
                gc.enable()


class Cuda:
    name = "cuda"
    runs_at_once = False
    frames_at_once, requests_at_once = 4, 1  # each stream costs device memory: see docs/jetson.md

    def __init__(self, overlap: bool = True, index: int | None = None) -> None:
        """Without `overlap`, branches take turns on the one stream. `index` is the GPU's; by default, the current."""
        import cupy

        self._overlap = overlap
        self.xp: Any = cupy
        self._cuda, self._runtime = cupy.cuda, cupy.cuda.runtime
        self._device = cupy.cuda.Device(index)
        with self._device:
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._fork = cupy.cuda.Event(disable_timing=True)
        self._sides: list[tuple[Any, Any]] = []  # a stream and its event for each branch
        self._picture: Any = np.empty(0, np.uint8)  # on the device, once there is one
        self._staging = np.empty(0, np.uint8)  # pinned: the bus reads no other host memory directly

    @property
    def stream(self) -> int:
        return self._cuda.get_current_stream().ptr

    def new_stream(self) -> Cuda:
        return Cuda(self._overlap, self._device.id)

    def close(self) -> None:
        pass

    @contextmanager
    def current(self) -> Iterator[None]:
        with self._device, self._stream:
            yield

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike, mirrored: bool = False) -> Buffer:
        import cupyx

        kind = np.dtype(dtype)
        size = math.prod(shape) * kind.itemsize
        array = self._allocate(size)
        self._runtime.memsetAsync(array.data.ptr, 0, size, self.stream)
        array = array if kind.names else array.view(kind).reshape(shape)
        # Pinned, so that a copy can be part of a graph.
        host = cupyx.zeros_pinned(size, np.uint8).view(kind).reshape(shape) if mirrored else np.empty(0, kind)
        return Buffer(array.data.ptr, shape, kind, array, host)

    def _allocate(self, size: int) -> Any:
        """Bytes from outside CuPy's pool, which would keep them for good once they were given back."""
        memory = self._cuda.MemoryPointer(self._cuda.Memory(size), 0)
        return self.xp.ndarray((size,), np.uint8, memory)

    def upload(self, buffer: Buffer) -> None:
        self._copy(buffer.pointer, buffer.host.ctypes.data, buffer.host.nbytes, self._runtime.memcpyHostToDevice)

    def download(self, buffer: Buffer) -> None:
        self._copy(buffer.host.ctypes.data, buffer.pointer, buffer.host.nbytes, self._runtime.memcpyDeviceToHost)

    def place(self, picture: Any) -> int:
        import cupyx

        if not isinstance(picture, np.ndarray):
            return picture.data.ptr
        pixels = picture.reshape(-1)
        if self._picture.size < pixels.size:
            self.synchronize()
            self._picture = np.empty(0, np.uint8)  # freed first, so that there are never two
            self._picture = self._allocate(pixels.size)
            if self._staging.size < min(pixels.size, _STAGING_BYTES):
                self._staging = cupyx.empty_pinned(min(pixels.size, _STAGING_BYTES), np.uint8)
        address = self._picture.data.ptr
        for start in range(0, pixels.size, _PIECE_BYTES):
            piece, offset = pixels[start : start + _PIECE_BYTES], start % _STAGING_BYTES
            if offset == 0:  # an earlier copy may still be reading the staging memory
                self.synchronize()
            self._staging[offset : offset + piece.size] = piece
            self._copy(
                address + start, self._staging.ctypes.data + offset, piece.size, self._runtime.memcpyHostToDevice
            )
        return address

    def _copy(self, target: int, source: int, size: int, direction: int) -> None:
        self._runtime.memcpyAsync(target, source, size, direction, self.stream)

    def launch(self, operation: str, parameters: np.ndarray) -> None:
        if "grid" not in (parameters.dtype.names or ()):  # a team's operation
            _kernel("device.cu", operation)((1,), (_native.block_team,), (parameters,))
            return
        grid = tuple(math.ceil(cells / side) for cells, side in zip(parameters["grid"].item(), _BLOCK, strict=True))
        _kernel("device.cu", operation)(grid, _BLOCK, (parameters,))

    def launch_mask_bands(self, size: int, grid: tuple[int, int, int], parameters: np.ndarray) -> None:
        threads, shared = _native.mask_threads(size), _native.mask_shared_bytes(size)
        _mask_kernel(size)(grid, (threads,), (parameters,), shared_mem=shared)

    def timed(self, timings: Timings, stage: str, work: Work) -> None:
        work()

    def if_positive(self, count: Buffer, work: Work) -> None:
        work()

    def branches(self, works: Sequence[Work]) -> None:
        if not self._overlap:
            for work in works:
                work()
            return
        while len(self._sides) < len(works):
            self._sides.append((self._cuda.Stream(non_blocking=True), self._cuda.Event(disable_timing=True)))
        self._stream.record(self._fork)
        for work, (stream, done) in zip(works, self._sides, strict=False):
            stream.wait_event(self._fork)
            try:
                with stream:
                    work()
            finally:  # a branch that is not joined would spoil a capture, and could outlast its buffers
                stream.record(done)
                self._stream.wait_event(done)

    @contextmanager
    def capture_streams(self) -> Iterator[object]:
        """Inside, work and its branches go to streams that nothing else uses. They live as long as what it yields."""
        self.synchronize()
        usual = self._stream, self._sides
        self._stream, self._sides = self._cuda.Stream(non_blocking=True), []
        try:
            with self._stream:
                yield self._stream, self._sides
        finally:
            self._stream, self._sides = usual

    def capture(self, work: Work, kept_alive: object) -> Work:
        """`work` as one CUDA graph. It runs once first, because what a first run sets up cannot be captured."""
        stream, graphs = self._stream, []

        @contextmanager
        def on_stream() -> Iterator[None]:
            stream.begin_capture(self._runtime.streamCaptureModeThreadLocal)
            yield
            graphs.append(stream.end_capture())

        work()
        self.synchronize()
        with capturing(on_stream()):
            work()

        def replay(kept_alive: object = (work, kept_alive)) -> None:  # `work` holds the buffers and the engines
            graphs[0].launch(stream)

        return replay

    def synchronize(self) -> None:
        self._stream.synchronize()
