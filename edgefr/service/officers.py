"""Officers' credentials. Each is a file that holds the officer's name, and is named by the credential's SHA-256.

So the credentials themselves are never stored, and a running service sees at once what another process changes.
"""

from __future__ import annotations

import hashlib
import secrets
from contextlib import suppress
from pathlib import Path

from edgefr.audit.reviews import checked_name
from edgefr.core.errors import InputError
from edgefr.core.files import write_file


class Officers:
    def __init__(self, log_folder: Path) -> None:
        self._folder = log_folder / "officers"

    def _path(self, token: bytes) -> Path:
        return self._folder / hashlib.sha256(token).hexdigest()

    def _files(self) -> dict[Path, str]:
        found = {path: _read_name(path) for path in self._folder.glob("[0-9a-f]*")}
        return {path: name for path, name in found.items() if name is not None}

    def names(self) -> list[str]:
        return sorted(self._files().values())

    def name_of(self, token: bytes) -> str | None:
        return _read_name(self._path(token))

    def add(self, name: str) -> str:
        """Returns the new credential, which cannot be had again."""
        if (name := checked_name(name)) in self.names():
            raise InputError(f"{name} has a credential already: remove it first")
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(0o700, exist_ok=True)
        token = secrets.token_urlsafe(24)
        write_file(self._path(token.encode()), name.encode(), private=True)
        return token

    def remove(self, name: str) -> None:
        if not (paths := [path for path, owner in self._files().items() if owner == name.strip()]):
            raise InputError(f"no officer is named {name!r}")
        for path in paths:
            path.unlink(missing_ok=True)


def _read_name(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        return path.read_text("utf-8")
    return None
