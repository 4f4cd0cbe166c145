"""A CUDA device, through CuPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from edgefr import _native
from edgefr.ops.device import Buffer, Work

KERNELS = Path(_native.__file__).parent / "kernels"
_BLOCK = (32, 4)


def kernel_source(file_name: str) -> tuple[str, tuple[str, ...]]:
    """A kernel file's text, and the options that NVRTC compiles it with."""
    # CuPy's disk cache is keyed by the text and the options, and would miss a change in a header.
    headers = xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sorted(KERNELS.glob("*.*h"))))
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


class Cuda:
    name = "cuda"

    def __init__(self, overlap: bool = True) -> None:
        """Without `overlap`, branches take turns on the one stream."""
        import cupy

        self._overlap = overlap
        self.xp: Any = cupy
        self._cuda, self._runtime = cupy.cuda, cupy.cuda.runtime
        self._device = cupy.cuda.Device()
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._fork = cupy.cuda.Event(disable_timing=True)
        self._sides: list[tuple[Any, Any]] = []  # a stream and its event for each branch
        self._picture: Any = None

    @property
    def stream(self) -> int:
        return self._cuda.get_current_stream().ptr

    @contextmanager
    def current(self) -> Iterator[None]:
        with self._device, self._stream:
            yield

    def buffer(self, shape: tuple[int, ...], dtype: DTypeLike, mirrored: bool = False) -> Buffer:
        import cupyx

        kind = np.dtype(dtype)
        size = math.prod(shape) * kind.itemsize
        array = self.xp.zeros(size, np.uint8) if kind.names else self.xp.zeros(shape, kind)
        # Pinned, so that a copy can be part of a graph.
        host = cupyx.zeros_pinned(size, np.uint8).view(kind).reshape(shape) if mirrored else np.empty(0, kind)
        return Buffer(array.data.ptr, shape, kind, array, host)

    def upload(self, buffer: Buffer) -> None:
        self._copy(buffer.pointer, buffer.host.ctypes.data, buffer.host.nbytes, self._runtime.memcpyHostToDevice)

    def download(self, buffer: Buffer) -> None:
        self._copy(buffer.host.ctypes.data, buffer.pointer, buffer.host.nbytes, self._runtime.memcpyDeviceToHost)

    def place(self, picture: np.ndarray) -> int:
        if self._picture is None or self._picture.nbytes < picture.nbytes:
            # Powers of two: CuPy's pool keeps every block that is given back.
            self._picture = self.xp.empty(1 << picture.nbytes.bit_length(), np.uint8)
        self._copy(self._picture.data.ptr, picture.ctypes.data, picture.nbytes, self._runtime.memcpyHostToDevice)
        return self._picture.data.ptr

    def _copy(self, target: int, source: int, size: int, direction: int) -> None:
        self._runtime.memcpyAsync(target, source, size, direction, self.stream)

    def launch(self, operation: str, parameters: np.ndarray) -> None:
        grid = tuple(math.ceil(cells / side) for cells, side in zip(parameters["grid"].item(), _BLOCK, strict=True))
        _kernel("device.cu", operation)(grid, _BLOCK, (parameters,))

    def launch_mask_bands(self, size: int, grid: tuple[int, int, int], parameters: np.ndarray) -> None:
        threads, shared = _native.mask_threads(size), _native.mask_shared_bytes(size)
        _mask_kernel(size)(grid, (threads,), (parameters,), shared_mem=shared)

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
            with stream:
                work()
            stream.record(done)
            self._stream.wait_event(done)

    def capture(self, work: Work) -> Work:
        """`work` as one CUDA graph. It runs once first, because what a first run sets up cannot be captured."""
        work()
        self.synchronize()
        self._stream.begin_capture(self._runtime.streamCaptureModeThreadLocal)
        try:
            work()
        finally:
            graph = self._stream.end_capture()

        def replay(work: Work = work) -> None:  # holds `work`, and so the buffers and engines that the graph reads
            graph.launch(self._stream)

        return replay

    def synchronize(self) -> None:
        self._stream.synchronize()
