"""Records in SQLite that are durable once appended. Each one's hash covers the one before."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from edgefr.audit.locks import PROCESS_LOCK, WAIT_SECONDS, folder_lock
from edgefr.core.errors import LogError

FORMAT = 1
FILE = "audit.sqlite"
FIRST_HASH = "0" * 64
FLAGGED = "kind = 'decision' AND json_extract(body, '$.outcome') IN ('reject', 'refer')"
_PAGE = 1000  # records in one read, so that a long one holds up no writer
_INSERT = "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)"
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


class HashChain:
    """Threads and processes may share one, also across a fork.

    Each read or write opens the database and closes it again, and a write goes into the database itself. A write-ahead
    log would be quicker, but records in it are lost without a trace if that file is deleted or its locks are dropped.
    """

    def __init__(self, folder: Path, create: bool) -> None:
        self.path, self._closed = folder.absolute() / FILE, False
        self._last_appended: Record | None = None
        with self._reporting("open"):
            if create:
                folder.mkdir(0o700, parents=True, exist_ok=True)
                if not self.path.exists():
                    self.path.touch(0o600)
            self._file = self.path.stat()
        unfinished = any(Path(f"{self.path}-{suffix}").exists() for suffix in ("wal", "journal"))
        archived = not (create or os.access(folder, os.W_OK) or unfinished)
        self._address = self.path.as_uri() + ("?immutable=1" if archived else "?mode=rw")
        with self._connection("open") as db:
            if create:
                _create_tables(db)
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
                raise ValueError(f"this release reads format {FORMAT}, and the file has {version}")
            if create:
                _leave_wal_mode(db)

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            with PROCESS_LOCK:
                yield
        except (sqlite3.Error, OSError, ValueError) as error:
            raise LogError(f"cannot {verb} the log {self.path}: {getattr(error, 'strerror', None) or error}") from error

    @contextmanager
    def _connection(self, verb: str) -> Iterator[sqlite3.Connection]:
        with self._reporting(verb), folder_lock(self.path.parent):
            if self._closed:
                raise ValueError("it is closed")
            with closing(sqlite3.connect(self._address, WAIT_SECONDS, isolation_level=None, uri=True)) as db:
                db.execute("PRAGMA synchronous = EXTRA")  # with FULL, a power cut can undo the last commit
                yield db

    def append(self, kind: str, decision: str, body: dict[str, Any]) -> Record:
        with self._connection("write") as db:
            text = json.dumps(body, allow_nan=False, separators=(",", ":"))
            _leave_wal_mode(db)
            with db:
                db.execute("BEGIN IMMEDIATE")
                self._check_same_log(db)
                last = db.execute("SELECT hash FROM records ORDER BY number DESC LIMIT 1").fetchone()
                time = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
                record = Record(_last_number(db) + 1, time, kind, decision, text)
                record = record._replace(hash=record.hash_after(last[0] if last else FIRST_HASH))
                db.execute(_INSERT, record)
            self._check_same_log(db)  # SQLite writes on into a file that was deleted meanwhile
            self._last_appended = record
        return record

    def _check_same_log(self, db: sqlite3.Connection) -> None:
        """Refuses another file under the log's name, and an older copy that was written over it."""
        own, query = self._last_appended, "SELECT 1 FROM records WHERE number = ? AND hash = ?"
        lost = own is not None and not db.execute(query, (own.number, own.hash)).fetchall()
        if lost or not os.path.samestat(self._file, self.path.stat()):
            raise ValueError("it was replaced while it was open")

    def select(self, clauses: str, values: Sequence[object] = ()) -> list[Record]:
        with self._connection("read") as db:
            return [Record(*row) for row in db.execute(f"SELECT * FROM records {clauses}", values)]

    def __iter__(self) -> Iterator[Record]:
        number = -(2**63)
        while page := self.select("WHERE number > ? ORDER BY number LIMIT ?", (number, _PAGE)):
            yield from page
            number = page[-1].number

    def verify(self, known: str | None = None) -> tuple[int, str, str | None]:
        """How many records are sound, the last one's hash, and what is wrong. `known` is a hash noted earlier."""
        with self._connection("read") as db:
            written = _last_number(db)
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

    def copy_to(self, path: Path) -> None:
        """Writes every record into the empty file `path`. It reads page by page, so no writer waits for long."""
        with self._connection("read") as db:
            written = _last_number(db)
        try:
            with closing(sqlite3.connect(path, isolation_level=None)) as copy:
                _create_tables(copy)
                with copy:
                    copy.execute("BEGIN")
                    # With the count, the copy too shows whether records were removed from the end.
                    copy.execute("INSERT INTO sqlite_sequence VALUES ('records', ?)", (written,))
                    copy.executemany(_INSERT, self)
        except sqlite3.Error as error:
            raise LogError(f"cannot copy the log into {path.parent}: {error}") from error

    def close(self) -> None:
        with PROCESS_LOCK:  # which waits for a write in progress
            self._closed = True


def _create_tables(db: sqlite3.Connection) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA:
                db.execute(statement)


def _leave_wal_mode(db: sqlite3.Connection) -> None:
    """Moves any records of a write-ahead log, which release 0.2 and other SQLite programs may start, into the file."""
    if db.execute("PRAGMA journal_mode = DELETE").fetchone()[0] != "delete":
        raise ValueError("another program keeps it in WAL mode")


def _last_number(db: sqlite3.Connection) -> int:
    """SQLite remembers it even if that record has been deleted."""
    return db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0]
