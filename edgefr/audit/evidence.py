"""Pictures kept for flagged decisions. A file's name starts with the second at which it expires."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from edgefr.core.encryption import Key, decrypt, encrypt
from edgefr.core.errors import InputError, LogError
from edgefr.core.files import write_file
from edgefr.media.images import encode_image

MAX_DAYS = 365
_DRAFT_SECONDS = 60  # a file that is still a draft after this was left by a kill


class EvidenceFolder:
    def __init__(self, folder: Path, key: Key | None = None) -> None:
        """With a key, each picture is encrypted, under the same name."""
        self._folder, self._key = folder, key

    def _path(self, decision: str, expires: int, name: str) -> Path:
        return self._folder / f"{expires}-{decision}-{name}.jpg"

    def keep(self, decision: str, pictures: Mapping[str, np.ndarray], days: float) -> dict[str, Any]:
        """Returns what the decision's record says of them."""
        expires, hashes = round(time.time() + days * 86400), {}
        try:
            self._folder.mkdir(0o700, exist_ok=True)
            for name, picture in pictures.items():
                data = encode_image(picture, "JPEG")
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

    def copy_to(self, log_folder: Path) -> None:
        """Copies the pictures into another log's folder, where they expire at the same time."""
        target = log_folder / self._folder.name
        for path in self._folder.glob("[0-9]*.jpg"):
            target.mkdir(0o700, exist_ok=True)
            with suppress(FileNotFoundError):  # it has just expired
                write_file(target / path.name, path.read_bytes(), private=True)

    def erase(self, decisions: Collection[str]) -> None:
        """Deletes these decisions' pictures now."""
        try:
            for path in self._folder.glob("[0-9]*-*-*"):
                if path.name.split("-")[1] in decisions:
                    path.unlink(missing_ok=True)
        except OSError as error:
            raise LogError(f"cannot erase evidence: {error}") from error

    def expire(self) -> None:
        now = time.time()
        for path in self._folder.glob("*.jpg"):
            with suppress(OSError, ValueError):  # another process was quicker, or the file is not ours
                draft = path.name.startswith(".")
                if (path.stat().st_mtime + _DRAFT_SECONDS if draft else int(path.name.partition("-")[0])) <= now:
                    path.unlink()
