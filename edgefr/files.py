"""Where edgefr keeps files, and how it writes them."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgefr.errors import InputError

PathLike = str | os.PathLike[str]


def cache_folder() -> Path:
    if folder := os.environ.get("EDGEFR_CACHE"):
        return Path(folder)
    import platformdirs

    return platformdirs.user_cache_path("edgefr")


@contextmanager
def replacing(path: PathLike, private: bool = False) -> Iterator[Path]:
    """Yields an empty file that becomes `path` on success, so that no reader sees half of it."""
    target = Path(path)
    draft = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
    try:
        draft.touch(0o600 if private else 0o666, exist_ok=False)
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from error


def write_file(path: PathLike, data: bytes, private: bool = False) -> None:
    with replacing(path, private) as draft:
        draft.write_bytes(data)


def read_file(path: PathLike, limit: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe
            data = file.read((size or limit) + 1) if size <= limit else b""
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if max(size, len(data)) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return data


def naturally_sorted(paths: Iterable[Path]) -> list[Path]:
    """2 comes before 10."""

    def key(path: Path) -> list[int | str]:
        parts = re.split(r"([0-9]+)", str(path).casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(sorted(paths), key=key)
