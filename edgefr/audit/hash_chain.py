"""Records in SQLite that are durable once appended. Each one's hash covers the one before."""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from edgefr.audit import schema
from edgefr.audit.locks import PROCESS_LOCK, WAIT_SECONDS, folder_lock
from edgefr.audit.records import FIRST_HASH, Record, check_chain, split
from edgefr.core.errors import InputError, LogError

FILE = "audit.sqlite"
UNFINISHED = "unfinished-backup"  # an empty file beside it, until a backup has all its pictures
_PAGE = 1000  # records in one read, so that a long one holds up no writer
_LEAST_FREE_BYTES = 2**18  # on a disk that can take a decision
# SQLite overwrites a row in place if its size stays. A shorter one would move its neighbours, and leave copies of them.
_BLANK = "UPDATE records SET {0} = printf('%*s', length({0}), '') WHERE {0} IS NOT NULL"
_BLANK_DECISION = f"{_BLANK.format('private')} AND decision = ?"
_OUTLIVED_ERASURE = (
    "kind = 'erasure' AND EXISTS (SELECT 1 FROM records earlier WHERE earlier.decision = records.decision"
    f" AND earlier.number < records.number AND {schema.UNERASED})"
)
_COLUMNS = "number, time, kind, decision, body, hash, nullif(trim(private), ''), nullif(trim(former_hash), '')"


def time_text(moment: datetime) -> str:
    """A time as a record holds it, which sorts as text. One with no zone is UTC."""
    try:
        utc = moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
    except OverflowError:
        raise InputError(f"the time {moment} is out of range") from None
    return utc.isoformat(timespec="milliseconds")


class HashChain:
    """Threads and processes may share one, also across a fork.

    Each read or write opens the database and closes it again, and a write goes into the database itself. A write-ahead
    log would be quicker, but records in it are lost without a trace if that file is deleted or its locks are dropped.
    """

    def __init__(self, folder: Path, create: bool) -> None:
        """With `create`, a missing log is made and one of format 1 is migrated. Without it, reading changes no file."""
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
                schema.create_tables(db)
            if (version := schema.format_of(db)) not in (1, schema.FORMAT):
                raise ValueError(f"this release reads format 1 and {schema.FORMAT}, and the file has {version}")
            if create:
                _prepare_to_write(db)

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            with PROCESS_LOCK:
                yield
        except InputError:
            raise
        except (sqlite3.Error, OSError, ValueError) as error:
            raise LogError(f"cannot {verb} the log {self.path}: {getattr(error, 'strerror', None) or error}") from error

    @contextmanager
    def _connection(self, verb: str) -> Iterator[sqlite3.Connection]:
        with self._reporting(verb), folder_lock(self.path.parent):
            if self._closed:
                raise ValueError("it is closed")
            with closing(sqlite3.connect(self._address, WAIT_SECONDS, isolation_level=None, uri=True)) as db:
                db.execute("PRAGMA synchronous = EXTRA")  # with FULL, a power cut can undo the last commit
                db.execute("PRAGMA secure_delete = ON")
                yield db

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is durable when the block ends."""
        with self._connection("write") as db:
            _prepare_to_write(db)
            with db:
                db.execute("BEGIN EXCLUSIVE")  # any wait for a reader comes now, and not at the commit
                self._check_same_log(db)
                yield db
                last = _select(db, "ORDER BY number DESC LIMIT 1")
            self._check_same_log(db)  # SQLite writes on into a file that was deleted meanwhile
            self._last_appended = last[0] if last else None

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps every other thread and process of edgefr out of the log, over several reads and writes."""
        with self._reporting("write"), folder_lock(self.path.parent):
            yield

    def append(self, kind: str, decision: str, body: dict[str, Any] | Callable[[], dict[str, Any]]) -> Record:
        """A `body` that is a function is called when all waiting is over, just before the write."""
        with self._writing() as db:
            return _insert(db, kind, decision, body() if callable(body) else body)

    def erase(self, decisions: Sequence[str], cause: str) -> None:
        """Overwrites the private parts of these decisions' records, and records that, unless it is done already."""
        with self._writing() as db:
            for decision in decisions:
                records = _select(db, "WHERE decision = ?", (decision,))
                if any(item.private for item in records) or all(item.kind != "erasure" for item in records):
                    db.execute(_BLANK_DECISION, (decision,))
                    _insert(db, "erasure", decision, {"cause": cause})

    def forget_former_hashes(self) -> None:
        """Overwrites the hashes of format 1, which had no salt, and so can confirm a guess at erased text."""
        with self._writing() as db:
            db.execute(_BLANK.format("former_hash"))

    def upgrade(self) -> None:
        """Migrates a log of format 1 that was opened only to be read."""
        with self._connection("write") as db:
            _prepare_to_write(db)

    def check_writable(self) -> None:
        """Raises what the next write would, as far as that can be told without writing."""
        with self._connection("write") as db:
            self._check_same_log(db)
            if not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
                raise ValueError("it is read-only")
            if shutil.disk_usage(self.path.parent).free < _LEAST_FREE_BYTES:
                raise ValueError("its disk is full")

    def _check_same_log(self, db: sqlite3.Connection) -> None:
        """Refuses another file under the log's name, and an older copy that was written over it."""
        own, query = self._last_appended, "SELECT 1 FROM records WHERE number = ? AND hash = ?"
        lost = own is not None and not db.execute(query, (own.number, own.hash)).fetchall()
        if lost or not os.path.samestat(self._file, self.path.stat()):
            raise ValueError("it was replaced while it was open")

    def select(self, clauses: str, values: Sequence[object] = ()) -> list[Record]:
        with self._connection("read") as db:
            if schema.format_of(db) == 1:
                schema.show_as_format_2(db)
            db.create_function("casefold", 1, str.casefold)  # SQLite's own `lower` knows only ASCII
            return _select(db, clauses, values)

    def last_number(self) -> int:
        with self._connection("read") as db:
            return schema.last_number(db)

    def __iter__(self) -> Iterator[Record]:
        return self.records_after(-(2**63))

    def records_after(self, number: int) -> Iterator[Record]:
        while page := self.select("WHERE number > ? ORDER BY number LIMIT ?", (number, _PAGE)):
            yield from page
            number = page[-1].number

    def verify(self, known: str | None = None) -> tuple[int, str, str | None]:
        """How many records are sound, the last one's hash, and what is wrong. `known` is a hash noted earlier."""
        count, head, problem = check_chain(self, self.last_number(), known)
        if problem is None and self.path.with_name(UNFINISHED).exists():
            problem = f"this backup was cut short, and lacks pictures: make another, or to keep it delete {UNFINISHED}"
        return count, head, problem or self._find_unerased_text(count)

    def _find_unerased_text(self, count: int) -> str | None:
        """Says so if one of the first `count` records is an erasure whose text is still there."""
        for start in range(0, count, _PAGE):
            if found := self.select(
                f"WHERE number > ? AND number <= ? AND {_OUTLIVED_ERASURE}", (start, start + _PAGE)
            ):
                return f"the decision {found[0].decision} is recorded as erased, but its text is there: erase it again"
        return None

    def copy_to(self, copy: sqlite3.Connection) -> None:
        """Writes every record into an empty database, in the log's own format.

        It reads page by page, so no writer waits for long. What is erased meanwhile is erased in the copy too.
        """
        with self._connection("read") as db:
            written, version = schema.last_number(db), schema.format_of(db)
            tables = db.execute(
                "SELECT sql FROM sqlite_master WHERE tbl_name = 'records' ORDER BY type DESC"
            ).fetchall()
            width = len(db.execute("PRAGMA table_info(records)").fetchall())
        copy.execute("PRAGMA secure_delete = ON")
        copy.execute("BEGIN")
        for statement in (*(sql for (sql,) in tables), f"PRAGMA user_version = {version}"):
            copy.execute(statement)
        # With the count, the copy too shows whether records were removed from the end.
        copy.execute("INSERT INTO sqlite_sequence VALUES ('records', ?)", (written,))
        _copy_records(self, copy, width)
        copy.execute("COMMIT")
        with self._connection("read") as db:
            if schema.format_of(db) != version:
                raise ValueError("it was migrated meanwhile: start the backup again")

    def follow_erasures(self, original: HashChain) -> bool:
        """Brings this copy up to date if `original` has erased anything since it was made, and says whether it has."""
        last = self.last_number()
        if not original.select("WHERE number > ? AND kind = 'erasure' LIMIT 1", (last,)):
            return False
        with self._connection("write") as db:
            if schema.format_of(db) == 1:  # the migration gave the original's records new hashes
                raise ValueError("its original was migrated and erased from meanwhile: delete this backup")
        later = list(original.records_after(last))  # first, so that no gate waits for this write
        with self._writing() as db:
            _copy_records(later, db, len(Record._fields))
        return True

    def close(self) -> None:
        with PROCESS_LOCK:  # which waits for a write in progress
            self._closed = True


def _select(db: sqlite3.Connection, clauses: str, values: Sequence[object] = ()) -> list[Record]:
    return [Record(*row) for row in db.execute(f"SELECT {_COLUMNS} FROM records {clauses}", values)]


def _copy_records(records: Iterable[Record], copy: sqlite3.Connection, width: int) -> None:
    """`width` is the number of the copy's columns. An erasure also erases what has been copied before it."""
    insert = f"INSERT INTO records VALUES ({', '.join('?' * width)})"
    for record in records:
        if record.kind == "erasure" and width == len(Record._fields):
            copy.execute(_BLANK_DECISION, (record.decision,))
        copy.execute(insert, record[:width])


def _insert(db: sqlite3.Connection, kind: str, decision: str, fields: dict[str, Any]) -> Record:
    body, private = split(kind, fields)
    last = db.execute("SELECT hash FROM records ORDER BY number DESC LIMIT 1").fetchone()
    record = Record(
        schema.last_number(db) + 1, time_text(datetime.now(timezone.utc)), kind, decision, body, "", private
    )
    record = record._replace(hash=record.hash_after(last[0] if last else FIRST_HASH))
    db.execute(schema.INSERT, record)
    return record


def _prepare_to_write(db: sqlite3.Connection) -> None:
    """Moves any records of a write-ahead log, which release 0.2 and other SQLite programs may start, into the file.

    Then it migrates format 1.
    """
    if db.execute("PRAGMA journal_mode = DELETE").fetchone()[0] != "delete":
        raise ValueError("another program keeps it in WAL mode")
    if schema.format_of(db) == 1:
        schema.migrate(db)
