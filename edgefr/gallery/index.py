"""An exact search for the embeddings that are most like a given one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgefr.engine.scores import similarity
from edgefr.ops.rough_scores import encode_rows, rough_scores

_BLOCKS = 256  # whose best rough scores tell which rows need an exact one


class Index:
    """Unit embeddings in memory, each under a number of the caller's."""

    def __init__(self, width: int, capacity: int = 0) -> None:
        self._embeddings, self._codes = np.empty((capacity, width), np.float32), np.empty((capacity, width), np.int8)
        self._scales = np.empty(capacity, np.float32)
        self._numbers: list[int] = []  # by row
        self._rows: dict[int, int] = {}  # by number
        self._error = 0.0  # the most by which a rough score is off

    def __len__(self) -> int:
        return len(self._numbers)

    def add(self, numbers: Sequence[int], embeddings: np.ndarray) -> None:
        start, end = len(self), len(self) + len(numbers)
        if end > len(self._scales):
            room = end + end // 2
            self._embeddings, self._codes = _grown(self._embeddings, room), _grown(self._codes, room)
            self._scales = _grown(self._scales, room)
        self._embeddings[start:end] = embeddings
        self._codes[start:end], self._scales[start:end], error = encode_rows(self._embeddings[start:end])
        self._error = max(self._error, error)
        self._numbers += numbers
        self._rows.update(zip(numbers, range(start, end), strict=True))

    def remove(self, number: int) -> None:
        """The last row takes its place."""
        row, last, moved = self._rows.pop(number), len(self) - 1, self._numbers.pop()
        for array in (self._embeddings, self._codes, self._scales):
            array[row] = array[last]
            array[last] = 0
        if row != last:
            self._numbers[row], self._rows[moved] = moved, row

    def embedding(self, number: int) -> np.ndarray:
        return self._embeddings[self._rows[number]].copy()

    def search(self, query: np.ndarray, count: int) -> list[tuple[int, float]]:
        """Returns the numbers and scores of the `count` best rows, best first. `query` is at most of unit length."""
        size = len(self)
        rows = np.arange(min(size, _BLOCKS)) if size <= _BLOCKS else self._contenders(query, count)
        scores = similarity(self._embeddings[rows], query)
        return [(self._numbers[rows[at]], float(scores[at])) for at in np.argsort(-scores, kind="stable")[:count]]

    def _contenders(self, query: np.ndarray, count: int) -> np.ndarray:
        """Returns rows among which the `count` best are sure to be."""
        size, blocks = len(self), min(len(self), max(_BLOCKS, count))
        rough = rough_scores(self._codes[:size], self._scales[:size], query)
        # At least `count` rows reach this rough score, so no row more than two errors under it can overtake them all.
        reached = np.sort(np.maximum.reduceat(rough, np.arange(blocks) * size // blocks))[-min(count, blocks)]
        return np.flatnonzero(rough >= reached - 2 * self._error)


def _grown(array: np.ndarray, rows: int) -> np.ndarray:
    larger = np.empty_like(array, shape=(rows, *array.shape[1:]))
    larger[: len(array)] = array
    return larger
