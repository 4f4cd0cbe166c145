"""edgefr's own CPU kernel (kernels/conv_net.h). A network with other operators goes to ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable

import numpy as np

from edgefr import _native
from edgefr.backends.base import Backend, Runner, Weights, check_output, tolerates_half
from edgefr.core.errors import ModelError
from edgefr.graph.loading import GRAPH_CODE, load_graph
from edgefr.graph.packed import PackedNet
from edgefr.models.cache import CacheEntry
from edgefr.models.manifest import Model
from edgefr.ops.conv_net import ConvNet
from edgefr.ops.device import Buffer, Host, Work

_CODE = (*GRAPH_CODE, *(f"edgefr.graph.{name}" for name in ("fusing", "packing", "packed")), __name__)


def _packed_bytes(model: Model, narrow: bool) -> bytes:
    """Empty for a network that the kernel cannot run."""
    # These import onnx, which takes longer than the rest of a start, so they wait for a miss in the cache.
    from edgefr.graph.fusing import NotSupportedError, fuse
    from edgefr.graph.packing import pack

    try:
        return pack(fuse(load_graph(model)), narrow)
    except NotSupportedError:
        return b""


def _wide_sums_agree(host: Host, packed: PackedNet, shape: tuple[int, ...]) -> bool:
    """Whether AVX-512 VNNI gives the very bits that AVX2 does, as sums of whole numbers have to."""
    image, results = np.sin(np.arange(np.prod(shape), dtype=np.float32)), []
    for wide in (False, True):
        network = ConvNet(host, packed, shape[1], shape[2], wide)
        results.append(np.empty(network.output_size, np.float32))
        network.run(image.ctypes.data, results[-1].ctypes.data)
    return np.array_equal(results[0], results[1])


class NativeRunner:
    """Threads take whole images while there is one for each, which needs no waiting. They share any others."""

    def __init__(self, host: Host, crewed: ConvNet, alone: list[ConvNet], source: Buffer, target: Buffer) -> None:
        """`alone` has a network for each thread, or is empty."""
        self._host, self._crewed, self._alone, self._buffers = host, crewed, alone, (source, target)
        images = [(a.ctypes.data, b.ctypes.data) for a, b in zip(source.array, target.array, strict=True)]
        whole = len(images) - len(images) % len(alone) if alone else 0
        self._whole, self._shared = images[:whole], images[whole:]

    def enqueue(self, stream: int) -> None:
        if self._whole:
            images, networks = iter(self._whole), iter(self._alone)
            self._host.together(lambda: _run_each(next(networks), images))
        _run_each(self._crewed, self._shared)


def _run_each(network: ConvNet, images: Iterable[tuple[int, int]]) -> None:
    for source, target in images:
        network.run(source, target)


class NativeBackend:
    name = "native+onnxruntime"
    half = False

    def __init__(self, device: Host, int16: bool, weights: Weights | None = None) -> None:
        """With `int16`, the kernel's products are in that type, except the detector's."""
        self.device, self.int16, self._weights = device, int16, weights or Weights()
        self._networks: dict[Hashable, ConvNet] = {}  # each has this stream's scratch memory

    @functools.cached_property
    def _library(self) -> Backend:
        from edgefr.backends.ort import OrtBackend  # which a comparison of photos never needs

        return OrtBackend(self.device, weights=self._weights)

    def input_type(self, model: Model) -> np.dtype:
        return np.dtype(np.float32)

    def runner(self, model: Model, source: Buffer, target: Buffer) -> Runner:
        shape = source.shape[1:]
        if (loaded := self._weights.get(("native", model), lambda: self._load(model, shape))) is None:
            return self._library.runner(model, source, target)
        threads = self.device.threads
        crewed, *alone = (
            self._planned(model, *loaded, shape, thread)
            for thread in (None, *range(threads if 1 < threads <= source.shape[0] else 0))
        )
        check_output(model, (1, crewed.output_size), target.shape[1:])
        return NativeRunner(self.device, crewed, alone, source, target)

    def _planned(
        self, model: Model, packed: PackedNet, wide: bool, shape: tuple[int, ...], thread: int | None
    ) -> ConvNet:
        """For one thread to run alone, or with no `thread` for the crew."""
        if (key := (model, shape, thread)) not in self._networks:
            try:
                self._networks[key] = ConvNet(
                    self.device if thread is None else Host(), packed, shape[1], shape[2], wide
                )
            except ModelError as error:
                raise ModelError(f"cannot run {model.manifest.name}: {error}") from None
        return self._networks[key]

    def _load(self, model: Model, shape: tuple[int, ...]) -> tuple[PackedNet, bool] | None:
        """The weights, and whether to sum with AVX-512 VNNI."""
        if model.manifest.backbone is not None:  # a transformer, and too large to read only to find that out
            return None
        narrow = self.int16 and tolerates_half(model)
        if not (data := CacheEntry("packed", model, narrow, _CODE).read_or_build(lambda: _packed_bytes(model, narrow))):
            return None
        packed = PackedNet(data)
        return packed, narrow and _native.vector_level > 1 and _wide_sums_agree(self.device, packed, shape)

    def capture(self, work: Work) -> Work:
        return work

    def on_new_stream(self) -> NativeBackend:
        return NativeBackend(self.device.new_stream(), self.int16, self._weights)

    def close(self) -> None:
        self._weights.clear()
        self._networks.clear()
        self.device.close()
