"""The service's galleries: one folder each, under a name that a request can never turn into a path."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from edgefr.core.chores import Chores
from edgefr.core.encryption import Key
from edgefr.core.errors import GalleryError, InputError
from edgefr.gallery.entries import clean_name
from edgefr.gallery.gallery import Gallery
from edgefr.gallery.storage import FILE
from edgefr.service import limits
from edgefr.service.limits import Refusal

_FOLDER_BYTES = 255  # of a name, on the usual file systems
_SWEEP_SECONDS = 10


def _folder_name(name: str) -> str:
    """Plain names stay as they are, so that `edgefr gallery` can be pointed at them. Others are percent-encoded."""
    encoded = quote(name, safe="")
    return f"%2E{encoded[1:]}" if encoded.startswith(".") else encoded


class Galleries:
    def __init__(self, folder: Path, key: Key | None) -> None:
        self._folder, self._key = folder, key
        self._open: dict[str, Gallery] = {}
        self._lock, self._sweep_due = threading.Lock(), 0.0
        self._chores = Chores()

    def names(self) -> list[str]:
        folders = (path.parent.name for path in self._folder.glob(f"*/{FILE}"))
        return sorted(unquote(folder) for folder in folders if _folder_name(unquote(folder)) == folder)

    def get(self, name: str, create: bool = False) -> Gallery:
        name = clean_name(name, "a gallery's name")
        if (gallery := self._open.get(name)) is not None:
            with suppress(GalleryError):  # it may have been deleted or restored on the disk, so it is opened again
                len(gallery)  # which also tries to erase what has expired
                return gallery
        if "/" in name or len(_folder_name(name)) > _FOLDER_BYTES:
            raise InputError(f"expected a gallery's name with no /, of up to {_FOLDER_BYTES} characters in an address")
        with self._lock:
            if self._open.get(name) is gallery:  # no other request has opened it meanwhile
                self._open.pop(name, None)
            if name not in self._open:
                folder = self._folder / _folder_name(name)
                if not (folder / FILE).exists():
                    if not create:
                        raise Refusal(404, "no gallery has this name")
                    if len(self.names()) >= limits.GALLERIES:
                        raise Refusal(429, f"the service has its limit of {limits.GALLERIES} galleries: delete some")
                    self._folder.mkdir(0o700, parents=True, exist_ok=True)
                self._open[name] = Gallery(folder, self._key, name=name)
            return self._open[name]

    def delete(self, name: str) -> None:
        gallery = self.get(name)
        with self._lock:
            gallery.delete()
            self._open.pop(gallery.name, None)

    def sweep(self) -> None:
        """Erases expired entries, also in galleries that nobody uses, and opens each before a traveller needs it."""
        if time.monotonic() >= self._sweep_due:
            self._sweep_due = time.monotonic() + _SWEEP_SECONDS
            for name in {*self.names(), *self._open}:
                with self._chores.doing(f"opening the gallery {name}"), suppress(Refusal):  # it has been deleted
                    self.get(name)

    def close(self) -> None:
        for gallery in list(self._open.values()):
            gallery.close()
