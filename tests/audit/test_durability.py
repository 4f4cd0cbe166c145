"""A record that was acknowledged stays in the log, whatever else happens in its folder or its process."""

import multiprocessing
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

import edgefr
from edgefr.audit.hash_chain import HashChain
from edgefr.audit.log import AuditLog
from edgefr.core.files import copy_whole
from faults import full_disk
from toys import frame, frames

forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "log"


def add(log, *names):
    for name in names:
        log.add_decision(name, {"outcome": "accept"}, {})


def read_elsewhere(folder):
    """Returns the decisions that another process finds, in a chain that it finds intact."""
    code = (
        "import sys; from edgefr.audit.log import AuditLog; log = AuditLog(sys.argv[1], create=False)\n"
        "assert log.chain.verify()[2] is None; print(*(record.decision for record in log.chain)); log.close()"
    )
    return subprocess.check_output([sys.executable, "-c", code, folder], text=True).split()


def test_the_gates_own_process_may_copy_the_folder(folder, tmp_path):
    """Closing any handle of a file drops all of the process's POSIX locks on it."""
    with closing(AuditLog(folder)) as log:
        add(log, "a", "b")
        shutil.copytree(folder, tmp_path / "copy")
        assert read_elsewhere(folder) == ["a", "b"]
        add(log, "c", "d", "e")
        assert read_elsewhere(folder) == list("abcde")


def test_every_file_but_the_database_may_be_deleted(folder):
    with closing(AuditLog(folder)) as log:
        for count, name in enumerate("abc", 1):
            add(log, name)
            for path in folder.glob("audit.sqlite-*"):
                path.unlink()
            assert read_elsewhere(folder) == list("abc"[:count])


@forks
def test_a_forked_child_may_outlive_its_parents_log(folder):
    context, log = multiprocessing.get_context("fork"), AuditLog(folder)
    add(log, "before")
    parent_closed = context.Event()
    child = context.Process(target=lambda: (parent_closed.wait(), add(log, "child")))
    child.start()
    log.close()
    parent_closed.set()
    child.join()
    assert (child.exitcode, read_elsewhere(folder)) == (0, ["before", "child"])


@forks
def test_forks_and_copies_in_the_middle_of_writes_lose_nothing(folder):
    context, log, stop = multiprocessing.get_context("fork"), AuditLog(folder), threading.Event()
    written = []

    def write():
        while not stop.wait(0.001):
            add(log, name := f"parent{len(written)}")
            written.append(name)

    def copy():
        while not stop.wait(0.0005):
            (folder / "audit.sqlite").read_bytes()

    names = [[f"child{child}-{number}" for number in range(10)] for child in range(6)]
    children = [context.Process(target=add, args=(log, *own), daemon=True) for own in names]
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(write), pool.submit(copy)]
        try:
            for child in children:
                child.start()
                child.join(30)
        finally:
            stop.set()
    assert [job.exception() for job in jobs] == [None] * 2 and [child.exitcode for child in children] == [0] * 6
    assert sorted(read_elsewhere(folder)) == sorted(written + [name for own in names for name in own])


def test_an_older_copy_put_over_a_running_log_gives_error(toy_pack, folder):
    with edgefr.Verifier("cpu", pack=toy_pack, log=folder) as verifier:
        older = (folder / "audit.sqlite").read_bytes()
        assert verifier.verify(frame(), frames(5)).accepted
        (folder / "audit.sqlite").write_bytes(older)
        decision = verifier.verify(frame(), frames(5))
    assert (decision.outcome, decision.reasons) == ("error", ("log_fault",))


def test_records_that_an_earlier_release_left_in_a_write_ahead_log_are_kept(folder, tmp_path):
    earlier = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "log-1", tmp_path / "earlier")
    with closing(sqlite3.connect(earlier / "audit.sqlite", isolation_level=None)) as database:
        last = database.execute("SELECT * FROM records WHERE number = 4").fetchone()
        database.executescript("DELETE FROM records WHERE number = 4; PRAGMA wal_checkpoint(TRUNCATE)")
        database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", last)
        shutil.copytree(earlier, folder)  # as a kill leaves it
    assert (folder / "audit.sqlite-wal").stat().st_size
    with closing(AuditLog(folder)) as log:
        add(log, "new")
        assert [path.name for path in folder.iterdir()] == ["audit.sqlite"]
    assert read_elsewhere(folder)[3:] == [last[3], "new"]


def test_a_backup_beside_a_busy_gate_is_whole_and_private(cli, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("edgefr.audit.hash_chain._PAGE", 7)
    with closing(AuditLog(folder)) as log, ThreadPoolExecutor() as pool:
        names = [str(number) for number in range(100)]
        add(log, *names[:30])
        writing = pool.submit(add, log, *names[30:])
        status, out, _ = cli("audit", "backup", folder, "-o", tmp_path / "copy", "--json")
        writing.result()
    assert status == 0 and out["records"] >= 30
    assert (read_elsewhere(tmp_path / "copy"), read_elsewhere(folder)) == (names[: out["records"]], names)
    assert cli("audit", "verify", folder, "--head", out["head"])[0] == 0
    assert [path.stat().st_mode & 0o77 for path in (tmp_path / "copy", *(tmp_path / "copy").iterdir())] == [0, 0]
    for taken in (folder, tmp_path / "copy"):
        status, _, err = cli("audit", "backup", folder, "-o", taken)
        assert status == 2 and "holds a log" in err


def test_a_backup_does_not_hide_a_removed_record(cli, folder, tmp_path):
    add(AuditLog(folder), "a", "b")
    with closing(sqlite3.connect(folder / "audit.sqlite")) as database:
        database.executescript("DELETE FROM records WHERE number = 2")
    status, out, _ = cli("audit", "backup", folder, "-o", tmp_path / "copy")
    assert status == 1 and "record 2 is missing" in out


@pytest.mark.parametrize("asked", [[], ["--evidence"]])
def test_a_backup_holds_faces_only_when_asked(cli, folder, tmp_path, asked):
    AuditLog(folder, evidence_days=1).add_decision("a", {"outcome": "refer"}, {"scene": frame()})
    assert cli("audit", "backup", folder, "-o", tmp_path / "copy", *asked)[0] == 0
    copy = AuditLog(tmp_path / "copy", create=False)
    assert bool(copy.evidence.read("a", copy.entry("a")["evidence"], "scene")) == bool(asked)


def test_every_commit_of_a_log_or_a_gallery_waits_for_the_disk(toy, folder, tmp_path, monkeypatch):
    """No test can cut the power. So this asks SQLite, at each commit, whether it syncs the file and its folder."""
    levels = []

    class Watched(sqlite3.Connection):
        def __exit__(self, *details):
            if self.total_changes:
                levels.append(self.execute("PRAGMA synchronous").fetchone()[0])
            return super().__exit__(*details)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Watched))
    log, gallery = AuditLog(folder), edgefr.Gallery(tmp_path / "gallery")
    for write in (lambda: add(log, "a"), lambda: log.erase("a"), lambda: gallery.add("a", toy.enroll(frame()))):
        levels.clear()
        write()
        assert set(levels) == {3}  # EXTRA


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files with no name")
@pytest.mark.parametrize("moment", ["os.fsync", "shutil.copyfileobj", "records.Record.__getitem__"])
def test_a_killed_backup_leaves_nothing(folder, tmp_path, moment):
    AuditLog(folder, evidence_days=1).add_decision("a", {"outcome": "refer", "label": "C01X00T47"}, {"scene": frame()})
    code = f"""
import os, pathlib, shutil, sys
from edgefr.audit import backup, log, records
opened = log.AuditLog(sys.argv[1], create=False)
{moment} = lambda *_: os._exit(9)
backup.back_up(opened, pathlib.Path(sys.argv[2]), evidence=True)
"""
    assert subprocess.run([sys.executable, "-c", code, folder, tmp_path / "copy"]).returncode == 9
    assert not stored(tmp_path / "copy")


def test_what_is_erased_during_a_backup_is_erased_in_it(cli, folder, tmp_path, monkeypatch):
    log = AuditLog(folder, evidence_days=1)
    for number in range(9):
        log.add_decision(f"d{number}", {"outcome": "refer", "label": f"PASS{number}"}, {"scene": frame()})
    pages, select = [], HashChain.select

    def erasing_after_the_first_page(chain, clauses, values=()):
        pages.extend([clauses] * ("LIMIT ?" in clauses))
        if len(pages) == 2 and chain is not log.chain:
            log.erase("d0")
        return select(chain, clauses, values)

    monkeypatch.setattr("edgefr.audit.hash_chain._PAGE", 4)
    monkeypatch.setattr(HashChain, "select", erasing_after_the_first_page)
    assert cli("audit", "backup", folder, "-o", tmp_path / "copy", "--evidence")[0] == 0
    copy = AuditLog(tmp_path / "copy", create=False)
    assert copy.entry("d0")["erased"] and b"PASS0" not in stored(tmp_path / "copy") and b"PASS1" in stored(folder)
    assert sorted(copy.evidence.files()) == [f"d{number}" for number in range(1, 9)]


@pytest.mark.parametrize("copies", [1, 3])  # of the database, and then of each picture
def test_what_is_erased_after_the_records_were_read_is_erased_too(cli, folder, tmp_path, monkeypatch, copies):
    log, copied = AuditLog(folder, evidence_days=1), []
    for name in "ab":
        log.add_decision(name, {"outcome": "refer", "label": f"PASS {name}"}, {"scene": frame()})

    def copy_and_erase(source, path):
        copy_whole(source, path)
        copied.append(path)
        if len(copied) == copies:
            log.add_decision("c", {"outcome": "refer", "label": "PASS c"}, {"scene": frame()})
            log.erase("a")

    monkeypatch.setattr("edgefr.audit.backup.copy_whole", copy_and_erase)
    status, out, _ = cli("audit", "backup", folder, "-o", tmp_path / "copy", "--evidence", "--json")
    assert (status, out["head"]) == (0, log.chain.verify()[1]) and b"PASS a" not in stored(tmp_path / "copy")
    assert sorted(AuditLog(tmp_path / "copy", create=False).evidence.files()) == ["b", "c"]


def test_text_that_outlives_its_erasure_does_not_verify(folder):
    (log := AuditLog(folder)).add_decision("a", {"outcome": "refer", "label": "C01X00T47"}, {})
    (record,) = log.chain
    log.erase("a")
    with closing(sqlite3.connect(folder / "audit.sqlite")) as database, database:
        database.execute("UPDATE records SET private = ? WHERE number = 1", (record.private,))
    assert "erase it again" in log.chain.verify()[2]
    log.erase("a")
    assert log.chain.verify()[2] is None


def test_no_picture_outlives_a_record_that_was_never_written(folder, monkeypatch):
    log = AuditLog(folder, evidence_days=1)
    log.add_decision("kept", {"outcome": "refer", "label": ""}, {"scene": frame()})
    with monkeypatch.context() as patch, pytest.raises(edgefr.LogError):
        patch.setattr("edgefr.audit.hash_chain._insert", lambda db, *_: db.execute("INSERT INTO nowhere VALUES (1)"))
        log.add_decision("failed", {"outcome": "refer"}, {"scene": frame()})
    assert list(log.evidence.files()) == ["kept"]
    for name in ("killed", "killed too"):
        log.evidence.keep(name, {"scene": b"a face"}, 1)
    with pytest.raises(edgefr.InputError, match="no decision"):
        log.erase("killed")
    assert log.erase_older_than(1) == 0 and sorted(log.evidence.files()) == ["kept", "killed too"]
    log.erase_older_than(1e-12)
    assert not log.evidence.files()


def test_a_gate_that_starts_without_its_database_keeps_the_pictures(folder):
    AuditLog(folder, evidence_days=1).add_decision("a", {"outcome": "refer"}, {"scene": frame()})
    (folder / "audit.sqlite").unlink()
    assert list(AuditLog(folder, evidence_days=1, retention_days=1).evidence.files()) == ["a"]


def test_a_backup_that_lacks_pictures_does_not_verify(cli, folder, tmp_path, monkeypatch):
    AuditLog(folder, evidence_days=1).add_decision("a", {"outcome": "refer"}, {"scene": frame()})
    monkeypatch.setattr("edgefr.audit.backup._mirror_pictures", lambda *_: (tmp_path / "absent").read_bytes())
    assert cli("audit", "backup", folder, "-o", tmp_path / "copy", "--evidence")[0] == 2
    status, out, _ = cli("audit", "verify", tmp_path / "copy")
    assert status == 1 and "cut short" in out


def test_a_retention_that_fails_is_logged(folder, caplog):
    AuditLog(folder).add_decision("a", {"outcome": "accept", "label": "old"}, {})
    with full_disk():
        AuditLog(folder, retention_days=1e-12)
    assert "erasing decisions past their retention failed" in caplog.text
