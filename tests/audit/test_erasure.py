"""Erasure, retention, reviews, searches, and the migration of format 1."""

import json
import random
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

import edgefr
from conftest import SHARED
from edgefr.audit.log import AuditLog
from edgefr.audit.records import Record
from edgefr.audit.reviews import ReviewConflictError
from edgefr.audit.search import Search
from toys import frame, frames

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "log-1"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "log"


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def long_format_1(folder, count):
    """Adds decisions of many sizes to the fixture, as another writer might space them. Returns every hash."""
    shutil.copytree(FORMAT_1, folder)
    with closing(sqlite3.connect(folder / "audit.sqlite")) as db, db:
        db.execute("PRAGMA secure_delete = OFF")
        hashes = [row[0] for row in db.execute("SELECT hash FROM records ORDER BY number")]
        for index in range(count):
            fields = {"outcome": "refer", "filler": "x" * (index * 997 % 5000), "label": f"PASS{index:05}é"}
            body = json.dumps(fields, separators=None if index % 2 else (",", ":"))
            record = Record(len(hashes) + 1, "2026-01-01T00:00:00.000+00:00", "decision", f"d{index}", body)
            hashes.append(record.hash_after(hashes[-1]))
            db.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", (*record[:5], hashes[-1]))
    return hashes


def test_an_erasure_leaves_no_byte_and_a_sound_chain(cli, toy_pack, folder):
    with edgefr.Verifier("cpu", pack=toy_pack, log=folder, evidence_days=1) as verifier:
        gone, kept = (verifier.verify(frame(), frames(3, attack=True), label=name) for name in ("C01X00T47", "other"))
        verifier.review(gone, "reject", officer="B 17", note="Mustermann")
        head = verifier.log.chain.verify()[1]
        entry = verifier.erase(gone)
        assert (entry["label"], entry["overrides"][0]["note"], entry["final_outcome"]) == ("", "", "reject")
        assert verifier.erase(gone.id)["erased"] == entry["erased"] and verifier.entry(kept)["label"] == "other"
    assert b"C01X00T47" not in stored(folder) and b"Mustermann" not in stored(folder)
    assert {path.name.split("-")[1] for path in (folder / "evidence").iterdir()} == {kept.id}
    assert cli("audit", "verify", folder, "--head", head)[0] == 0
    assert cli("audit", "erase", folder, "--id", kept.id, "--id", "absent")[0] == 2 and b"other" in stored(folder)
    assert cli("audit", "erase", folder, "--id", kept.id, "--json")[1] == {"erased": 1}
    assert not list((folder / "evidence").iterdir())


def test_erasing_in_any_order_leaves_no_copy_in_a_migrated_log(cli, folder):
    hashes, order = long_format_1(folder, 300), random.Random(0).sample(range(300), 300)
    log = AuditLog(folder)
    for start in range(0, 300, 60):
        log.chain.erase([f"d{index}" for index in order[start : start + 60]], "request")
        data = stored(folder)
        assert {index for index in order if b"PASS%05d" % index in data} == set(order[start + 60 :])
        assert [log.chain.verify(head)[2] for head in (hashes[100], hashes[-1])] == [None, None]
    assert cli("audit", "erase", folder, "--old-heads")[0] == 0
    assert not any(head.encode() in stored(folder) for head in hashes[::20]) and log.chain.verify(hashes[-1])[2]


def test_retention_erases_only_what_is_old(cli, folder):
    long_format_1(folder, 3)
    AuditLog(folder).add_decision("new", {"outcome": "accept", "label": "recent"}, {})
    log = AuditLog(folder, retention_days=(datetime.now() - datetime(2026, 1, 2)).days)
    assert b"PASS0" not in stored(folder) and log.entry("d0")["erased"] and log.entry("new")["label"] == "recent"
    assert cli("audit", "erase", folder, "--older-than", 1e-12)[0] == 0 and b"recent" not in stored(folder)
    assert log.chain.verify()[2] is None and cli("audit", "erase", folder, "--older-than", "nan")[0] == 2


@pytest.mark.parametrize("sample", [FORMAT_1, *SHARED.glob("released/*/log")], ids=lambda path: path.name)
def test_format_1_is_read_as_it_is_and_migrates_whole(cli, folder, tmp_path, sample):
    folder.mkdir()
    shutil.copyfile(sample / "audit.sqlite", folder / "audit.sqlite")
    entries, verdict = (cli("audit", action, folder, "--json")[1] for action in ("list", "verify"))
    assert cli("audit", "backup", folder, "-o", tmp_path / "copy", "--json")[1] == verdict
    assert (folder / "audit.sqlite").read_bytes() == (sample / "audit.sqlite").read_bytes()
    log = AuditLog(folder)
    assert cli("audit", "list", folder, "--json")[1] == entries and len(entries["decisions"]) >= 2
    assert log.chain.verify(verdict["head"])[::2] == (verdict["records"], None)
    assert log.chain.verify()[1] != verdict["head"]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ("UPDATE records SET body = replace(body, 'refer', 'accept') WHERE number = 2", "record 2 was altered"),
        ("DELETE FROM records WHERE number = 3", "record 3 is missing"),
        ("DELETE FROM records WHERE number = 4", "record 4 is missing"),
    ],
)
def test_the_migration_hides_no_tampering(folder, change, problem):
    shutil.copytree(FORMAT_1, folder)
    with closing(sqlite3.connect(folder / "audit.sqlite")) as database:
        database.executescript(change)
    log = AuditLog(folder)
    log.erase_older_than(1e-12)
    assert log.chain.verify()[2] == problem


_KILLED = """
import os, sqlite3, sys
from edgefr.audit.log import AuditLog
connect = sqlite3.connect
def dying(*words, **options):
    db = connect(*words, **options)
    db.execute("PRAGMA cache_size = 10")  # so that pages reach the file before the commit
    migrating = []
    def trace(sql):
        migrating.extend([1] * sql.startswith("ALTER"))
        if migrating and sys.argv[2] in sql:
            os._exit(9)
    db.set_trace_callback(trace)
    return db
sqlite3.connect = dying
AuditLog(sys.argv[1])
"""


def test_a_kill_during_the_migration_loses_nothing(folder):
    hashes = long_format_1(folder, 100)
    before = list(AuditLog(folder, create=False).entries())
    for moment in ("PASS00090", "DROP TABLE", "COMMIT"):
        assert subprocess.run([sys.executable, "-c", _KILLED, folder, moment]).returncode == 9
        assert (folder / "audit.sqlite-journal").exists()
        assert AuditLog(folder, create=False).chain.verify() == (104, hashes[-1], None)
    log = AuditLog(folder)
    assert list(log.entries()) == before and log.chain.verify(hashes[-1])[::2] == (104, None)


def test_of_two_reviews_at_once_one_is_held_and_shown_the_other(folder):
    (log := AuditLog(folder)).add_decision("a", {"outcome": "refer"}, {})
    with ThreadPoolExecutor() as pool:
        tries = [pool.submit(AuditLog(folder).add_override, "a", word, word, "seen") for word in ("accept", "reject")]
    (held,) = filter(None, (item.exception() for item in tries))
    (first,) = log.entry("a")["overrides"]
    assert isinstance(held, ReviewConflictError) and held.review == first
    assert log.add_override("a", "reject", "B", "again", first["id"])["final_outcome"] == "reject"
    for words in (("a", "accept", "B", "stale", first["id"]), ("b", "accept", "B", "x"), ("a", "refer", "B", "x")):
        with pytest.raises(edgefr.InputError):
            log.add_override(*words)
    assert len(log.entry("a")["overrides"]) == 2


def test_searches(folder, monkeypatch):
    monkeypatch.setattr("edgefr.audit.search._SCANNED", 2)
    log = AuditLog(folder)
    for name, outcome, label in (("a1", "accept", "MÜLLER 5%"), ("b2", "refer", "label"), ("c3", "error", "Müller")):
        log.add_decision(name, {"outcome": outcome, "label": label, "lane": name[0]}, {})
    log.add_decision("d4", {"outcome": "reject", "label": ""}, {})
    log.add_override("d4", "accept", "B", "seen")

    def found(**search):
        return [entry["id"] for entry in log.entries(Search(**search))]

    assert (found(text="müller"), found(text="%"), found(text="B2"), found(text="salt")) == (
        ["c3", "a1"],
        ["a1"],
        ["b2"],
        [],
    )
    assert (found(waiting=True), found(lane="b"), found(lane="default")) == (["c3", "b2"], ["b2"], ["d4"])
    soon = datetime.now(timezone(timedelta(hours=-9))) + timedelta(minutes=1)
    assert (found(since=soon), len(found(until=soon))) == ([], 4)
