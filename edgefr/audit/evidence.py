"""Pictures kept for flagged decisions. A file's name starts with the second at which it expires."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgefr.core.encryption import Key, decrypt, encrypt
from edgefr.core.errors import InputError, LogError
from edgefr.core.files import write_file

MAX_DAYS = 365
_DRAFT_SECONDS = 60  # a file that is still a draft after this was left by a kill


class EvidenceFolder:
    def __init__(self, folder: Path, key: Key | None = None) -> None:
        """With a key, each picture is encrypted, under the same name."""
        self._folder, self._key = folder, key

    def _path(self, decision: str, expires: int, name: str) -> Path:
        return self._folder / f"{expires}-{decision}-{name}.jpg"

    def keep(self, decision: str, pictures: Mapping[str, bytes], days: float) -> dict[str, Any]:
        """Stores JPEG files, and returns what the decision's record says of them."""
        expires, hashes = round(time.time() + days * 86400), {}
        try:
            self._folder.mkdir(0o700, exist_ok=True)
            for name, data in pictures.items():
                write_file(self._path(decision, expires, name), encrypt(data, self._key), private=True)
                hashes[name] = hashlib.sha256(data).hexdigest()
        except (OSError, InputError) as error:
            raise LogError(f"cannot keep evidence: {error}") from error
        return {"expires": expires, "sha256": hashes}

    def read(self, decision: str, kept: Mapping[str, Any] | None, name: str) -> bytes | None:
        """`None` if it was never kept, has expired, or is not the picture that was recorded.

        An encrypted one that the key does not open, or that was altered, is a `DecryptionError`.
        """
        if kept and name in kept["sha256"] and time.time() < kept["expires"]:
            with suppress(OSError):
                data = self._path(decision, kept["expires"], name).read_bytes()
                data = decrypt(data, self._key, f"the picture {name} of the decision {decision}")
                if hashlib.sha256(data).hexdigest() == kept["sha256"][name]:
                    return data
        return None

    def files(self) -> dict[str, list[Path]]:
        """Lists the pictures by their decision."""
        found: dict[str, list[Path]] = {}
        for path in self._folder.glob("[0-9]*-*-*.jpg"):
            found.setdefault(path.name.split("-")[1], []).append(path)
        return found

    def expire(self) -> None:
        now, due = time.time(), []
        for path in self._folder.glob("*.jpg"):
            with suppress(FileNotFoundError, ValueError):  # another process was quicker, or the file is not ours
                draft = path.name.startswith(".")
                if (path.stat().st_mtime + _DRAFT_SECONDS if draft else int(path.name.partition("-")[0])) <= now:
                    due.append(path)
        delete(due)


def delete(pictures: Iterable[Path]) -> None:
    """Tries every file, and then reports one that could not be deleted."""
    fault = None
    for path in pictures:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            fault = error
    if fault is not None:
        raise LogError(f"cannot erase evidence: {fault}") from fault


def written_before(picture: Path, moment: float) -> bool:
    """`moment` is in Unix time. It is false of a picture that has gone."""
    try:
        return picture.stat().st_mtime <= moment
    except FileNotFoundError:
        return False
