"""Which frequencies each band holds."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from edgefr.core.errors import InputError

UNMASKED = np.array([[-1, -1]], np.int32)  # the range that holds no coefficient


@dataclass(frozen=True)
class Bands:
    """Band i holds the radii in (i·width, (i + 1)·width], out to the corners. DC is in no band."""

    width: float = 8
    norm: str = "l2"

    def __post_init__(self) -> None:
        if not isinstance(self.width, float | numbers.Real) or not 1 <= self.width <= 1024:
            raise InputError(f"expected a band width from 1 to 1024 cycles, got {self.width!r}")
        if self.norm not in ("l1", "l2"):
            raise InputError(f"expected the norm l1 or l2, got {self.norm!r}")
        object.__setattr__(self, "width", int(self.width) if self.width == int(self.width) else float(self.width))

    @property
    def power(self) -> int:
        return 2 if self.norm == "l2" else 1

    def edge(self, index: int) -> float:
        return round(index * self.width, 9)

    def measures(self, size: int) -> np.ndarray:
        """|u|^p + |v|^p for each coefficient of a real FFT: (size, size // 2 + 1).

        This is the radius raised to the norm's power, an integer, so that no edge depends on rounding.
        """
        index = np.arange(size)
        powers = np.minimum(index, size - index) ** self.power
        return powers[:, None] + powers[None, : size // 2 + 1]

    def ranges(self, size: int) -> np.ndarray:
        """(1 + bands, 2) of (low, high] in measures: the unmasked image first, then each band."""
        corner, width, edges = 2 * (size // 2) ** self.power, Fraction(str(self.width)), [0]
        while edges[-1] < corner:
            edges.append(math.floor((len(edges) * width) ** self.power))
        return np.concatenate([UNMASKED, np.column_stack([edges[:-1], edges[1:]])]).astype(np.int32)
