"""Records in SQLite that are durable once appended. Each one's hash covers the one before."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from edgefr.errors import LogError

FORMAT = 1
FILE = "audit.sqlite"
FIRST_HASH = "0" * 64
FLAGGED = "kind = 'decision' AND json_extract(body, '$.outcome') IN ('reject', 'refer')"
_BUSY_SECONDS = 5
_PAGE = 1000  # records in one read, so that a long one holds up no writer
_SCHEMA = (
    "CREATE TABLE records (number INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL, kind TEXT NOT NULL,"
    " decision TEXT NOT NULL, body TEXT NOT NULL, hash TEXT NOT NULL)",
    "CREATE INDEX by_decision ON records (decision)",
    f"CREATE INDEX flagged ON records (number) WHERE {FLAGGED}",
    f"PRAGMA user_version = {FORMAT}",
)


class Record(NamedTuple):
    number: int
    time: str
    kind: str
    decision: str  # the id of the decision that it is about
    body: str  # JSON
    hash: str = ""

    def hash_after(self, previous: str) -> str:
        return hashlib.sha256("\n".join(map(str, (previous, *self[:-1]))).encode()).hexdigest()


class Chain:
    """Threads and processes may share one."""

    def __init__(self, folder: Path, create: bool) -> None:
        self.path, self._lock = folder.absolute() / FILE, threading.Lock()
        with self._turn("open"):
            if create:
                folder.mkdir(0o700, parents=True, exist_ok=True)
                # Closing any handle of an open database would drop SQLite's locks on it, so only a new one is touched.
                if not self.path.exists():
                    self.path.touch(0o600)
            self._file = self.path.stat()
            archived = not (create or os.access(folder, os.W_OK) or Path(f"{self.path}-wal").exists())
            address = self.path.as_uri() + ("?immutable=1" if archived else "?mode=rw")
            self._db = sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
            self._db.execute("PRAGMA synchronous = FULL")
            if create:
                self._create()
            if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
                raise ValueError(f"this release reads format {FORMAT}, and the file has {version}")
            if create:
                # SQLite does not wait here for another process that is making the same change. Both modes are durable.
                with suppress(sqlite3.OperationalError):
                    self._db.execute("PRAGMA journal_mode = WAL")

    def _create(self) -> None:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    self._db.execute(statement)

    @contextmanager
    def _turn(self, verb: str) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError, ValueError) as error:
            raise LogError(f"cannot {verb} the log {self.path}: {getattr(error, 'strerror', None) or error}") from error

    def _last_number(self) -> int:
        """SQLite remembers it even if that record has been deleted."""
        return self._db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0]

    def append(self, kind: str, decision: str, body: dict[str, Any]) -> Record:
        with self._turn("write"):
            text = json.dumps(body, allow_nan=False, separators=(",", ":"))
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                last = self._db.execute("SELECT hash FROM records ORDER BY number DESC LIMIT 1").fetchone()
                time = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
                record = Record(self._last_number() + 1, time, kind, decision, text)
                record = record._replace(hash=record.hash_after(last[0] if last else FIRST_HASH))
                self._db.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", record)
            if not os.path.samestat(self._file, self.path.stat()):  # SQLite writes on into a file that is gone
                raise ValueError("it was replaced while it was open")
        return record

    def select(self, clauses: str, values: Sequence[object] = ()) -> list[Record]:
        with self._turn("read"):
            return [Record(*row) for row in self._db.execute(f"SELECT * FROM records {clauses}", values)]

    def __iter__(self) -> Iterator[Record]:
        number = -(2**63)
        while page := self.select("WHERE number > ? ORDER BY number LIMIT ?", (number, _PAGE)):
            yield from page
            number = page[-1].number

    def verify(self, known: str | None = None) -> tuple[int, str, str | None]:
        """How many records are sound, the last one's hash, and what is wrong. `known` is a hash noted earlier."""
        with self._turn("read"):
            written = self._last_number()
        count, head, seen = 0, FIRST_HASH, known in (None, FIRST_HASH)
        for record in self:
            if record.number != count + 1:
                return count, head, f"record {count + 1} is missing"
            if record.hash != record.hash_after(head):
                return count, head, f"record {record.number} was altered"
            count, head, seen = count + 1, record.hash, seen or record.hash == known
        if count < written:
            return count, head, f"record {count + 1} is missing"
        return count, head, None if seen else "no record has the given hash, so the log was cut short or rewritten"

    def close(self) -> None:
        with self._turn("close"):
            self._db.close()
