"""The log's tables, and the migration of format 1."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress

from edgefr.audit.records import FIRST_HASH, Record, split, to_json
from edgefr.core.errors import LogError

FORMAT = 2
FLAGGED = "kind = 'decision' AND json_extract(body, '$.outcome') IN ('reject', 'refer')"
FOR_OFFICER = "kind = 'decision' AND json_extract(body, '$.outcome') IN ('reject', 'refer', 'error')"
UNERASED = "substr(private, 1, 1) = '{'"
INSERT = "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_TABLES = (
    "CREATE TABLE records (number INTEGER PRIMARY KEY AUTOINCREMENT, time TEXT NOT NULL, kind TEXT NOT NULL,"
    " decision TEXT NOT NULL, body TEXT NOT NULL, hash TEXT NOT NULL, private TEXT, former_hash TEXT)",
    "CREATE INDEX by_decision ON records (decision)",
    f"CREATE INDEX flagged ON records (number) WHERE {FLAGGED}",
    f"CREATE INDEX for_officer ON records (number) WHERE {FOR_OFFICER}",
    f"CREATE INDEX unerased ON records (time) WHERE {UNERASED}",
    f"PRAGMA user_version = {FORMAT}",
)


def format_of(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def last_number(db: sqlite3.Connection) -> int:
    """SQLite remembers it even if that record has been deleted."""
    return db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0]


def create_tables(db: sqlite3.Connection) -> None:
    """Makes an empty database a log, and leaves any other alone."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _TABLES:
                db.execute(statement)


def show_as_format_2(db: sqlite3.Connection) -> None:
    """Lets this connection read format 1 with the same queries, and changes no file."""
    db.execute("PRAGMA temp_store = MEMORY")
    db.execute("CREATE TEMP VIEW records AS SELECT *, NULL AS private, NULL AS former_hash FROM main.records")


def migrate(db: sqlite3.Connection) -> None:
    """Rewrites format 1 as format 2, in one transaction: after a kill, SQLite's journal restores all of format 1."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        if format_of(db) != 1:
            return
        written = last_number(db)
        db.execute("DROP INDEX IF EXISTS by_decision")
        db.execute("DROP INDEX IF EXISTS flagged")
        db.execute("ALTER TABLE records RENAME TO format_1")
        for statement in _TABLES:
            db.execute(statement)
        db.execute("INSERT INTO sqlite_sequence VALUES ('records', ?)", (written,))
        db.executemany(INSERT, _migrated(Record(*row) for row in db.execute("SELECT * FROM format_1 ORDER BY number")))
        db.execute("DROP TABLE format_1")  # `secure_delete` zeroes its pages


def _migrated(records: Iterable[Record]) -> Iterator[Record]:
    former = head = FIRST_HASH
    for old in records:
        new = old._replace(former_hash=old.hash)
        with suppress(LogError, ValueError):  # a body that is no JSON stays as it is
            fields = old.fields()
            # The former hash covers the body's exact text, which another writer may have spaced otherwise.
            body, private = split(
                old.kind, fields, **({} if to_json(fields) == old.body else {"former_body": old.body})
            )
            new = new._replace(body=body, private=private) if private else new
        # An altered record gets no sound hash, so the migration hides nothing from `audit verify`.
        new = new._replace(hash=new.hash_after(head) if old.hash == old.hash_after(former) else FIRST_HASH)
        former, head = old.hash, new.hash
        yield new
