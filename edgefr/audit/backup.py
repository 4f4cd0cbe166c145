"""Copies a log while gates go on writing to it."""

from __future__ import annotations

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from edgefr.audit.evidence import delete
from edgefr.audit.hash_chain import FILE, UNFINISHED
from edgefr.audit.log import AuditLog
from edgefr.core.errors import InputError, LogError
from edgefr.core.files import copy_whole


def back_up(log: AuditLog, folder: Path, evidence: bool = False) -> None:
    """Makes `folder` a log of its own, with every record so far, and with `evidence` the unexpired pictures too."""
    if (folder / FILE).exists():
        raise InputError(f"{folder} holds a log already, which the backup would overwrite: choose another folder")
    if evidence and log.chain.path.with_name(UNFINISHED).exists():
        raise InputError(f"{log.chain.path.parent} is itself a backup that was cut short, and lacks pictures")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with _nameless_database(folder) as (database, file):
            log.chain.copy_to(database)
            if evidence:
                (folder / UNFINISHED).touch(0o600)
            copy_whole(file, folder / FILE)
        with closing(AuditLog(folder, create=False)) as copy:
            if evidence:  # after the database, so that no picture is ever there without its record
                _mirror_pictures(log, copy)
            while copy.chain.follow_erasures(log.chain):
                if evidence:
                    _mirror_pictures(log, copy)
        (folder / UNFINISHED).unlink(missing_ok=True)
    except (sqlite3.Error, OSError) as error:
        raise LogError(f"cannot copy the log into {folder}: {error}") from error


@contextmanager
def _nameless_database(folder: Path) -> Iterator[tuple[sqlite3.Connection, BinaryIO]]:
    """Yields an empty database that goes when the process does, and its file."""
    handle, name = tempfile.mkstemp(prefix=".", dir=folder)
    try:
        with os.fdopen(handle, "rb") as file, closing(sqlite3.connect(name, isolation_level=None)) as database:
            database.execute("PRAGMA journal_mode = OFF")
            with suppress(PermissionError):  # Windows keeps the name of an open file
                Path(name).unlink()
            yield database, file
    finally:
        Path(name).unlink(missing_ok=True)


def _mirror_pictures(log: AuditLog, copy: AuditLog) -> None:
    """Gives the copy the pictures that its records name, and no others."""
    pictures, copied = log.evidence.files(), copy.evidence.files()
    recorded = copy.recorded_pictures(list(pictures.keys() | copied.keys()))
    delete(path for decision in copied.keys() - recorded for path in copied[decision])
    for path in (path for decision in recorded for path in pictures.get(decision, ())):
        target = copy.chain.path.parent / path.parent.name / path.name
        if not target.exists():
            target.parent.mkdir(0o700, exist_ok=True)
            with suppress(FileNotFoundError), path.open("rb") as file:  # it may just have expired
                copy_whole(file, target)
