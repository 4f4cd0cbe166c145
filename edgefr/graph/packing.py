"""Writes a network's steps as the structs of kernels/network/steps.h, and lays their weights out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from edgefr import _native
from edgefr.graph.memory import MemoryPlan, plan_memory
from edgefr.graph.packed import ALIGNMENT, PANEL, STEP, Header, Precision, packed_bytes
from edgefr.graph.rounding import Rounded, to_bytes, to_shorts
from edgefr.graph.steps import Gather, Layer, Step, Sweep, Weights
from edgefr.graph.tensors import Block, Space, Tensor, padded

_PRODUCTS = (None, "float32", "int16", "int8")  # Layer::Product
_LEAST_ROUNDED = 32  # inputs and outputs, under which rounding costs more than it saves
# Multiply-adds of a layer, under which that precision would add its error and save only a microsecond or so.
_LEAST_IN_SHORTS, _LEAST_IN_BYTES = 2**17, 2**20
_MOST_ROUNDED = 2**16  # inputs, over which a sum could overflow


def _in_panels(array: np.ndarray, *axes: int) -> np.ndarray:
    return np.pad(array, [(0, -size % PANEL * (axis in axes)) for axis, size in enumerate(array.shape)])


def _activation(weights: Weights) -> list[np.ndarray]:
    """The bias, and the slope less one."""
    slopes = np.ones(len(weights.bias)) if weights.slopes is None else weights.slopes
    return [_in_panels(weights.bias, 0), _in_panels(slopes - 1, 0)]


class _Packer:
    def __init__(self, memory: MemoryPlan, precision: Precision) -> None:
        self._memory, self._precision = memory, precision
        self._stored: dict[Block, tuple[int, int]] = {}
        self.constants: list[bytes] = []
        self._stored_words = 0

    def _store(self, array: np.ndarray) -> tuple[int, int]:
        start = self._stored_words
        self.constants.append(array.tobytes() + bytes(-array.nbytes % ALIGNMENT))
        self._stored_words += len(self.constants[-1]) // 4
        return Space.CONSTANTS, start

    def _store_floats(self, *arrays: np.ndarray) -> tuple[int, int]:
        return self._store(np.concatenate(arrays, axis=None).astype(np.float32))

    def _place(self, tensor: Tensor) -> tuple[int, int]:
        block = tensor.block
        if block.space == Space.CONSTANTS and block not in self._stored:
            self._stored[block] = self._store(block.words)
        space, offset = self._stored.get(block) or self._memory.places.get(block, (block.space, 0))
        return space, offset + tensor.offset

    def _map(self, tensor: Tensor) -> tuple[Any, ...]:
        batch, down, across, between = tensor.strides
        return self._place(tensor), *tensor.shape[1:], batch, down, across if tensor.shape[2] > 1 else down, between

    def fill_sweep(self, struct: Any, sweep: Sweep) -> None:
        struct["operation"], struct["function"] = sweep.operation, sweep.function
        struct["shape"], struct["written"] = sweep.reads[0].shape, sweep.written
        for name, tensor in zip(("out", "first", "second"), (sweep.out, *sweep.reads), strict=False):
            struct[name] = self._place(tensor), tensor.strides

    def fill_layer(self, struct: Any, layer: Layer) -> None:
        window = layer.window
        struct["gather"], struct["function"], struct["epsilon"] = layer.gather, layer.function, layer.epsilon
        struct["kernel"], struct["stride"], struct["pad"] = window.kernel, window.stride, window.pads[:2]
        struct["dilation"] = window.dilation
        struct["batch"], struct["depth"] = layer.source.shape[0], layer.source.shape[3]
        for name, tensor in (("in", layer.source), ("out", layer.out), ("shortcut", layer.shortcut)):
            if tensor is not None:
                struct[name] = self._map(tensor)
        struct["chained"] = struct["out"]["start"]["space"] == Space.STRIPES
        struct["stripe_rows"] = self._memory.stripe_rows.get(layer, 0)
        gains = None
        if isinstance(layer.product, Tensor):
            self._fill_tensor_product(struct, layer.product)
        elif layer.product is not None:
            gains = self._fill_product(struct, layer, layer.product)
        if layer.taps is not None:  # which take the gains, since they are positive and a PReLU lets them through
            taps = _in_panels(layer.taps.kernel.reshape(len(layer.taps.bias), -1), 0).T
            bias, slopes = _activation(layer.taps)
            gains = np.ones(len(bias)) if gains is None else gains
            struct["taps"] = self._store_floats(taps * gains, bias * gains, slopes)
        elif gains is not None:
            struct["gains"] = self._store_floats(gains)

    def _fill_tensor_product(self, struct: Any, matrices: Tensor) -> None:
        struct["product"], struct["weights"] = _PRODUCTS.index("float32"), self._place(matrices)
        struct["weight_batch"], struct["weight_turn"], struct["weight_panel"] = *matrices.strides[:2], PANEL
        outputs = padded(matrices.shape[2])
        struct["finish"] = self._store_floats(np.ones(outputs), np.zeros(2 * outputs))

    def _fill_product(self, struct: Any, layer: Layer, weights: Weights) -> np.ndarray | None:
        """Returns the gains of its inputs, if they are rounded."""
        rounded = self._rounded(layer, weights)
        if rounded is None:
            kernel = (
                _in_panels(weights.kernel, 0, 3) if layer.gather == Gather.WINDOW else _in_panels(weights.kernel, 0)
            )
            matrix = kernel.reshape(len(kernel), -1).astype(np.float32)
            finish = [np.ones(len(matrix)), *_activation(weights)]
        else:
            matrix = rounded.whole
            finish = [rounded.scales, *_activation(weights), matrix.sum(axis=1)]
        words = np.ascontiguousarray(matrix).view(np.int32)
        struct["product"], struct["depth"] = _PRODUCTS.index(matrix.dtype.name), matrix.shape[1]
        struct["weights"] = self._store(words.reshape(-1, PANEL, words.shape[1]).swapaxes(1, 2))
        struct["weight_turn"], struct["weight_panel"] = PANEL, PANEL * words.shape[1]
        struct["finish"] = self._store_floats(*finish)
        return rounded.gains if rounded else None

    def _rounded(self, layer: Layer, weights: Weights) -> Rounded | None:
        if self._precision == "fp32" or not layer.may_round or layer.gather == Gather.PLANES:
            return None
        kernel = _in_panels(weights.kernel, 0, 3)
        matrix = kernel.reshape(len(kernel), -1).astype(np.float32, copy=False)
        work = matrix.size * math.prod(layer.out.shape[:3])
        if min(matrix.shape) < _LEAST_ROUNDED or matrix.shape[1] > _MOST_ROUNDED or work < _LEAST_IN_SHORTS:
            return None
        if self._precision == "int8" and work >= _LEAST_IN_BYTES:
            return to_bytes(matrix, taps=kernel.shape[1] * kernel.shape[2])
        return to_shorts(matrix)


def pack(steps: Sequence[Step], input_size: int, precision: Precision) -> bytes:
    """What `PackedNetwork` reads. `precision` is that of the products that are large enough to gain from it."""
    memory = plan_memory(steps)
    packer, structs = _Packer(memory, precision), np.zeros(len(steps), STEP)
    for struct, step in zip(structs, steps, strict=True):
        struct["is_layer"] = isinstance(step, Layer)
        if isinstance(step, Layer):
            packer.fill_layer(struct["layer"], step)
        else:
            packer.fill_sweep(struct["sweep"], step)
    layers = structs["layer"]
    scratch = max(map(_native.network_scratch, layers["depth"].tolist(), (layers["gather"] == Gather.PLANES).tolist()))
    coarsest = get_args(Precision)[max(int(layers["product"].max()) - 1, 0)]
    sizes = (input_size, steps[-1].out.view.size, memory.tensor_words, padded(scratch), memory.stripe_words)
    header = Header(coarsest, len(steps), *sizes)
    return packed_bytes(header, structs, packer.constants)
