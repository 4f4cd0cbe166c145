"""Keeps what is built from a model, so that later starts skip the work."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

import msgspec
import xxhash

from edgefr.core.errors import InputError
from edgefr.core.files import cache_folder, replacing
from edgefr.models.manifest import Model
from edgefr.models.pairs import members_of
from edgefr.models.store import check_files

_CHECKSUM_BYTES = 16


class CacheEntry:
    """One file in the cache. It starts with a checksum of its key and contents, and one that fails it is ignored."""

    def __init__(self, folder: str, model: Model, options: object, code: Sequence[str]) -> None:
        """The key holds all that the contents depend on: the model, the builder's `options`, and the text of the
        modules that are named in `code`."""
        self._model = model
        self._key = xxhash.xxh3_128(msgspec.json.encode([[member.manifest for member in members_of(model)], options]))
        for module in code:
            spec = find_spec(module)  # which does not import it
            assert spec is not None and spec.origin is not None, f"{module} has moved"
            self._key.update(Path(spec.origin).read_bytes())
        self._path = cache_folder() / folder / self._key.hexdigest()

    def _checksum(self, data: bytes) -> bytes:
        total = self._key.copy()
        total.update(data)
        return total.digest()

    def read(self) -> bytes | None:
        with contextlib.suppress(OSError), self._path.open("rb", buffering=0) as file:
            stated, data = file.read(_CHECKSUM_BYTES), file.readall()
            if stated == self._checksum(data):
                return data
        return None

    def write(self, data: bytes, must_store: bool = False) -> None:
        """Without `must_store`, a read-only or full cache only costs the next start's time."""
        with contextlib.suppress(*() if must_store else (OSError, InputError)):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._path) as draft, draft.open("wb") as output:
                output.writelines([self._checksum(data), data])

    def read_or_build(self, build: Callable[[], bytes], refresh: bool = False, must_store: bool = False) -> bytes:
        if refresh or (data := self.read()) is None:
            self.write(data := build(), must_store)
            return data
        for member in members_of(self._model):
            check_files(member)  # a missing or altered model is an error even now
        return data
