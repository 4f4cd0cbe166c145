"""Where edgefr keeps files, and how it writes them."""

from __future__ import annotations

import csv
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from edgefr.core.errors import InputError

PathLike = str | os.PathLike[str]
FORMULA = ("=", "+", "-", "@", "\t", "\r")


def cache_folder() -> Path:
    if folder := os.environ.get("EDGEFR_CACHE"):
        return Path(folder)
    import platformdirs

    return platformdirs.user_cache_path("edgefr")


def state_folder() -> Path:
    """Where the service keeps its token and its log, unless it is told otherwise."""
    import platformdirs

    return platformdirs.user_state_path("edgefr")


@contextmanager
def replacing(path: PathLike, private: bool = False) -> Iterator[Path]:
    """Yields an empty file that becomes `path` on success, so that no reader sees half of it."""
    target = Path(path)
    draft = target.parent / f".{uuid.uuid4().hex}{target.suffix}"
    try:
        if target.exists() and not target.is_file():  # as root, the rename would replace even /dev/null
            raise InputError(f"cannot write {path}: it is a folder or a device")
        draft.touch(0o600 if private else 0o666, exist_ok=False)
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
            _sync_folder(target.parent)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from error


def _sync_folder(folder: Path) -> None:
    """So that a rename outlasts a power cut. Windows and some file systems have no such call."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def write_file(path: PathLike, data: bytes, private: bool = False) -> None:
    with replacing(path, private) as draft:
        draft.write_bytes(data)


def copy_whole(source: BinaryIO, path: Path) -> None:
    """Copies into a new, private file. Where the file system allows, it has no name until it is whole.

    So not even a kill leaves a part of it behind.
    """
    try:
        handle = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except (AttributeError, OSError):  # only Linux has such files, and not on every file system
        with replacing(path, private=True) as draft, draft.open("wb") as file:
            shutil.copyfileobj(source, file)
        return
    with os.fdopen(handle, "wb") as file:
        shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(handle)
        # Any `src_dir_fd` makes Python call `linkat`, which follows the link. An absolute path does not use it.
        os.link(f"/proc/self/fd/{handle}", path, src_dir_fd=handle)
    _sync_folder(path.parent)


def write_rows(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file)
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA) else cell for cell in row
        )


def read_file(path: PathLike, limit: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            status = os.fstat(file.fileno())
            size = status.st_size
            data = file.read((size if stat.S_ISREG(status.st_mode) else limit) + 1) if size <= limit else b""
    except MemoryError:
        raise InputError(f"there is not enough memory to read {path}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {str(path)[:500]}: {getattr(error, 'strerror', None) or error}") from error
    if max(size, len(data)) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return data


def naturally_sorted(paths: Iterable[Path]) -> list[Path]:
    """2 comes before 10."""

    def key(path: Path) -> list[int | str]:
        parts = re.split(r"([0-9]+)", str(path).casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(sorted(paths), key=key)
