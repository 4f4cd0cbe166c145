"""A cache of bounded size."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """Keeps the most recently used values whose sizes sum to `limit`, and always the newest. It has no lock."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: dict[Hashable, tuple[T, int]] = {}  # with their sizes, the least recently used first

    def get(self, key: Hashable, make: Callable[[], T], size: int = 1) -> T:
        """The value under `key`. Room for a new one is cleared first, so the limit holds while it is made."""
        if key not in self._entries:
            while self._entries and size + sum(kept for _, kept in self._entries.values()) > self._limit:
                del self._entries[next(iter(self._entries))]
        value, size = self._entries.pop(key) if key in self._entries else (make(), size)
        self._entries[key] = value, size
        return value

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._entries)
