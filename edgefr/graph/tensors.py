"""Where a network's tensors lie in memory. Slicing, transposing and most reshaping only change a view of it."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgefr.graph.packed import PANEL

_MOST_WORDS = 2**25  # in one tensor, so that the kernel's offsets fit its lanes


class NotSupportedError(Exception):
    """The CPU kernel cannot run this graph."""


def need(condition: object, what: str) -> None:
    if not condition:
        raise NotSupportedError(f"it needs {what}")


def padded(channels: int) -> int:
    return channels + -channels % PANEL


class Space(enum.IntEnum):
    """Place::Space"""

    NOWHERE, TENSORS, CONSTANTS, INPUT, OUTPUT, STRIPES = range(6)


@dataclass(eq=False)
class Block:
    """A run of memory. Only a constant's `words` hold anything: the others are there to take NumPy views of."""

    space: Space
    words: np.ndarray
    filled: int = 0  # its lines are padded with finite values to this length,
    pitch: int = 0  # and are this far apart


@dataclass(frozen=True, eq=False)
class Tensor:
    block: Block
    view: np.ndarray  # of the block's words

    @classmethod
    def new(cls, shape: Sequence[int], order: Sequence[int]) -> Tensor:
        """`order` lists the axes from the outermost in memory to the innermost, which is padded."""
        *outer, length = (shape[axis] for axis in order)
        filled = padded(length)
        pitch = filled + PANEL * (filled % 256 == 0)  # lines a multiple of 1 KB apart would share few sets of the cache
        need(min(shape) > 0 and math.prod(outer) * pitch <= _MOST_WORDS, "tensors that are neither empty nor huge")
        block = Block(Space.TENSORS, np.empty(math.prod(outer) * pitch, np.float32), filled, pitch)
        return cls(block, block.words.reshape(*outer, pitch)[..., :length].transpose(np.argsort(order)))

    @classmethod
    def dense(cls, space: Space, shape: Sequence[int]) -> Tensor:
        block = Block(space, np.empty(math.prod(shape), np.float32))
        return cls(block, block.words.reshape(shape))

    @classmethod
    def of(cls, values: Tensor | np.ndarray) -> Tensor:
        """A tensor as it is, or a constant that holds an array's values."""
        if isinstance(values, Tensor):
            return values
        tensor = cls.dense(Space.CONSTANTS, values.shape)
        tensor.view[...] = values
        return tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def offset(self) -> int:
        return (self.view.ctypes.data - self.block.words.ctypes.data) // 4

    @property
    def strides(self) -> tuple[int, ...]:
        """In words. That of an axis with one value is 0."""
        return tuple(stride // 4 * (size > 1) for stride, size in zip(self.view.strides, self.shape, strict=True))

    @property
    def order(self) -> list[int]:
        """Its axes from the outermost in memory to the innermost."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis] or math.inf))

    def __getitem__(self, index: Any) -> Tensor:
        return Tensor(self.block, self.view[index])

    def transposed(self, axes: Sequence[int]) -> Tensor:
        return Tensor(self.block, self.view.transpose(axes))

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        return Tensor(self.block, np.broadcast_to(self.view, shape))

    def reshaped(self, shape: Sequence[int]) -> Tensor | None:
        """None if that takes a copy."""
        view = self.view.reshape(shape)
        return Tensor(self.block, view) if np.may_share_memory(view, self.block.words) else None

    def has_dense_lines(self) -> bool:
        return self.shape[-1] == 1 or self.strides[-1] == 1

    def has_whole_panels(self) -> bool:
        """Whether its last axis is dense, and can be read in whole panels."""
        block, length = self.block, self.shape[-1]
        if length % PANEL == 0 or not self.has_dense_lines():
            return self.has_dense_lines()
        if not block.pitch or any(stride % block.pitch for stride in self.strides[:-1]):
            return False
        return self.offset % block.pitch + padded(length) <= block.filled
