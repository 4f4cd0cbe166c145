"""Keeps what is built from a model, so that later starts skip the work."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path

import msgspec
import xxhash

from edgefr.errors import InputError
from edgefr.files import cache_folder, replacing
from edgefr.models.manifest import Model
from edgefr.models.store import read_model

_CHECKSUM_BYTES = 16


def cached(
    model: Model,
    kind: str,
    recipe: object,
    build: Callable[[bytes], bytes],
    refresh: bool = False,
    must_store: bool = False,
) -> bytes:
    """`build(the model's file)`, kept under a key of the manifest, `recipe` and the graph code.

    An entry starts with a checksum of its key and contents. One that fails it is built again.
    """
    source = read_model(model)  # even on a hit: a missing or altered model is an error
    digest = xxhash.xxh3_128(msgspec.json.encode([model.manifest, recipe]))
    for code in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(code.read_bytes())
    path = cache_folder() / kind / digest.hexdigest()

    def checksum(data: bytes) -> bytes:
        total = digest.copy()
        total.update(data)
        return total.digest()

    with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
        stated, data = file.read(_CHECKSUM_BYTES), file.readall()
        if stated == checksum(data) and not refresh:
            return data
    data = build(source)
    # Otherwise a read-only or full cache only costs the next start's time.
    with contextlib.suppress(*() if must_store else (OSError, InputError)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as output:
            output.writelines([checksum(data), data])
    return data
