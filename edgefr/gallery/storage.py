"""A gallery's SQLite file, in format 1. It knows rows of bytes, and how to seal, keep and erase them.

Each entry has a numbered slot, with a small *record*, which a search needs, and larger *details*, which an explanation
needs. No such row is ever deleted, because SQLite would then move its neighbours and could leave copies of them behind.
A removed entry's rows are overwritten with zeros where they lie, and a later entry of the same lengths takes the slot.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from edgefr.core.encryption import Key, check_key
from edgefr.core.errors import DecryptionError, EdgefrError, GalleryError

FORMAT = 1
FILE = "gallery.sqlite"
WAIT_SECONDS = 10
_APPLICATION = int.from_bytes(b"efrG", "big")
_CHANGES_KEPT = 10_000  # a reader that is further behind reads everything again
_PAGE = 256  # records that are read at once: so few stay in the cache, and wake no garbage collector
_SCHEMA = (
    "CREATE TABLE gallery (identity BLOB NOT NULL, key BLOB, header BLOB NOT NULL)",
    "CREATE TABLE records (slot INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE details (slot INTEGER PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE free (slot INTEGER PRIMARY KEY, record_bytes INTEGER NOT NULL, details_bytes INTEGER NOT NULL)",
    "CREATE INDEX by_length ON free (record_bytes, details_bytes)",
    "CREATE TABLE changes (revision INTEGER PRIMARY KEY, slot INTEGER NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)
_IN_USE = "SELECT slot, data FROM records WHERE slot NOT IN (SELECT slot FROM free)"


class _Checksum:
    """Stands in for a key in a gallery that has none. It finds damage, and hides nothing."""

    def seal(self, data: bytes, context: bytes) -> bytes:
        return data + xxhash.xxh3_64_digest(data + context)

    def unseal(self, sealed: bytes, context: bytes) -> bytes | None:
        data = sealed[:-8]
        return data if sealed[-8:] == xxhash.xxh3_64_digest(data + context) else None


class Storage:
    """One thread at a time may use it, and every other call is made inside `reading` or `writing`."""

    def __init__(self, folder: Path, key: Key | None, create: bool) -> None:
        self.path, self._sealer = folder / FILE, key or _Checksum()
        self._connection: sqlite3.Connection | None = None
        self._inherited: list[sqlite3.Connection | None] = []
        with self._reporting("open"):
            if not self.path.exists():
                if not create:
                    raise GalleryError(f"there is no gallery in {folder}: `edgefr gallery add` makes one")
                folder.mkdir(0o700, parents=True, exist_ok=True)
                self._create(key)
            self._file = self.path.stat()
        with self.reading("open"):
            application, version = (self._value(f"PRAGMA {name}") for name in ("application_id", "user_version"))
            if application != _APPLICATION:
                raise ValueError("it is no gallery, or it is damaged")
            if version != FORMAT:
                raise ValueError(f"this release reads format {FORMAT}, and the file has {version}")
            self._identity, fingerprint = (
                self._value("SELECT identity FROM gallery"),
                self._value("SELECT key FROM gallery"),
            )
        if fingerprint is not None:
            check_key(key, fingerprint, f"the gallery {folder}")
        elif key is not None:  # it would take new faces in the clear, and anyone could have put it there
            raise DecryptionError(f"a key was given, but the gallery {folder} is not encrypted: enrol into a new one")

    def _create(self, key: Key | None) -> None:
        """Makes the file under another name first, so that a file of a gallery's name is always a whole one."""
        self._identity = os.urandom(16)
        draft = self.path.with_name(f".{self._identity.hex()}")
        draft.touch(0o600, exist_ok=False)
        try:
            db = _connect(draft)
            try:
                db.executescript(f"BEGIN; {'; '.join(_SCHEMA)}")
                row = (self._identity, key and key.fingerprint, self._seal(b"", b"header"))
                db.execute("INSERT INTO gallery VALUES (?, ?, ?)", row)
                db.execute("COMMIT")
            finally:
                db.close()
            try:
                os.link(draft, self.path)  # unlike a rename, it never replaces what another process has just made
            except OSError:
                if not self.path.exists():  # a file system with no links
                    draft.rename(self.path)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            yield
        except EdgefrError:
            raise
        except (sqlite3.Error, OSError, ValueError, TypeError) as error:  # an altered cell may have any type
            cause = getattr(error, "strerror", None) or error
            raise GalleryError(f"cannot {verb} the gallery {self.path}: {cause}") from error

    @contextmanager
    def _transaction(self, verb: str, begin: str) -> Iterator[None]:
        with self._reporting(verb):
            if not os.path.samestat(self._file, self.path.stat()):
                raise ValueError("it was replaced while it was open")
            self._connection = self._connection or _connect(self.path)
            with self._connection:
                self._connection.execute(begin)
                yield

    @contextmanager
    def reading(self, verb: str = "read") -> Iterator[None]:
        with self._transaction(verb, "BEGIN"):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """What is written inside is durable when it ends, or undone if it fails."""
        with self._transaction("write", "BEGIN IMMEDIATE"):
            yield

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        assert self._connection is not None
        return self._connection.execute(statement, values)

    def _value(self, query: str, *values: object) -> Any:
        if not (rows := self._execute(query, *values).fetchall()):
            raise ValueError("it was altered or damaged: a row is missing")
        return rows[0][0]

    def _seal(self, data: bytes, context: bytes) -> bytes:
        return self._sealer.seal(data, self._identity + context)

    def _unseal(self, sealed: bytes, context: bytes) -> bytes:
        if (data := self._sealer.unseal(sealed, self._identity + context)) is None:
            raise ValueError("it was altered or damaged: a row fails its check")
        return data

    def header(self) -> bytes:
        return self._unseal(self._value("SELECT header FROM gallery"), b"header")

    def set_header(self, data: bytes) -> None:
        self._execute("UPDATE gallery SET header = ?", self._seal(data, b"header"))

    def records(self, slots: Sequence[int] | None = None) -> Iterator[tuple[list[int], list[bytes]]]:
        """Yields pages of the slots that are in use, with their records: all of them, or those among `slots`."""
        among = "" if slots is None else f" AND slot IN ({','.join(map(str, map(int, slots)))})"
        rows = self._execute(_IN_USE + among)
        while page := rows.fetchmany(_PAGE):
            yield [slot for slot, _ in page], [self._unseal(sealed, b"record %d" % slot) for slot, sealed in page]

    def details(self, slot: int, token: int) -> bytes:
        return self._unseal(self._value("SELECT data FROM details WHERE slot = ?", slot), b"details %d" % token)

    def changed_slots(self, since: int) -> list[int]:
        return [slot for (slot,) in self._execute("SELECT DISTINCT slot FROM changes WHERE revision > ?", since)]

    def put(self, record: bytes, details: bytes, token: int, revision: int) -> int:
        """Stores an entry, and returns its slot. Its details open only with `token`."""
        details = self._seal(details, b"details %d" % token)
        lengths = len(self._seal(record, b"")), len(details)
        free = self._execute("SELECT slot FROM free WHERE record_bytes = ? AND details_bytes = ? LIMIT 1", *lengths)
        if found := free.fetchall():
            slot, statement = found[0][0], "UPDATE {} SET data = ? WHERE slot = ?"
            self._execute("DELETE FROM free WHERE slot = ?", slot)
        else:
            slot = self._value("SELECT coalesce(max(slot), 0) + 1 FROM records")
            statement = "INSERT INTO {} (data, slot) VALUES (?, ?)"
        self._execute(statement.format("records"), self._seal(record, b"record %d" % slot), slot)
        self._execute(statement.format("details"), details, slot)
        self._note_change(slot, revision)
        return slot

    def erase(self, slot: int, revision: int) -> None:
        lengths = []
        for table in ("records", "details"):
            lengths.append(self._value(f"SELECT length(data) FROM {table} WHERE slot = ?", slot))
            self._execute(f"UPDATE {table} SET data = ? WHERE slot = ?", bytes(lengths[-1]), slot)
        self._execute("INSERT INTO free VALUES (?, ?, ?)", slot, *lengths)
        self._note_change(slot, revision)

    def _note_change(self, slot: int, revision: int) -> None:
        self._execute("INSERT INTO changes VALUES (?, ?)", revision, slot)
        self._execute("DELETE FROM changes WHERE revision <= ?", revision - _CHANGES_KEPT)

    def delete(self) -> None:
        self.close()
        with self._reporting("delete"):
            self.path.unlink()

    def leave_connection(self) -> None:
        """In a forked child, the parent's connection may be neither used nor closed."""
        self._inherited.append(self._connection)
        self._connection = None

    def close(self) -> None:
        """The next use opens the file again."""
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _connect(path: Path) -> sqlite3.Connection:
    address = f"{path.as_uri()}?mode=rw"
    db = sqlite3.connect(address, WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
    # There is no write-ahead log, which would keep removed entries. With FULL, a power cut can undo the last commit.
    db.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
    return db
