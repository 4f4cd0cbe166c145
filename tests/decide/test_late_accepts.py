"""An accept is returned within a second of its last frame, or it is no accept, in the log too."""

import sqlite3
import threading
import time
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import cv2
import pytest

import edgefr
import toys
from edgefr.audit import hash_chain
from edgefr.audit.log import AuditLog
from edgefr.gallery.storage import Storage
from faults import FaultyBackend
from serving import serving
from streams import eventually
from toys import frame, frames

LIVE = frames(5)
WAIT = 60


@pytest.fixture
def clock(monkeypatch):
    """The machine's time, as a transaction reads it. `skip` lets some pass."""

    def skip(seconds):
        clock.ahead += seconds

    clock = SimpleNamespace(ahead=0, skip=skip, monotonic=lambda: time.monotonic() + clock.ahead)
    monkeypatch.setattr("edgefr.decide.clock.time", clock)
    return clock


@pytest.fixture
def verifier(toy_pack, tmp_path):
    with edgefr.Verifier("cpu", pack=toy_pack, log=tmp_path / "log") as verifier:
        yield verifier


@pytest.fixture
def gallery(toy, tmp_path):
    made = edgefr.Gallery(tmp_path / "gallery")
    made.add("holder", toy.enroll(frame()))
    return made


def during(monkeypatch, name, action):
    """`_prepare_to_write` comes before the wait for the log, and `_insert` after it."""
    original = getattr(hash_chain, name)

    def wrapped(*arguments):
        action()
        return original(*arguments)

    monkeypatch.setattr(hash_chain, name, wrapped)


def logged(verifier):
    return [record.fields()["outcome"] for record in verifier.log.chain if record.kind == "decision"]


def test_an_attack_check_that_takes_too_long_does_not_accept(toy_pack, tmp_path, clock):
    verifier = toys.with_slow_pad(
        toy_pack, toys.write_slow_pad(tmp_path / "slow"), backend=(backend := FaultyBackend())
    )
    transaction = verifier.transaction(frame())
    for item in LIVE[:4]:
        transaction.push(item)
    with backend.failing(lambda model, output: model.manifest.name == "slow" and clock.skip(1.5)):
        assert transaction.push(LIVE[4]).decision is None
    assert transaction.push(frame(seed=6)).decision.accepted


def test_a_log_that_a_reader_holds_gives_no_late_accept(verifier):
    with closing(sqlite3.connect(verifier.log.chain.path, check_same_thread=False)) as reader:
        transaction = verifier.transaction(frame())
        for item in LIVE[:4]:
            transaction.push(item)
        reader.executescript("BEGIN; SELECT * FROM records")
        (timer := threading.Timer(1.5, reader.rollback)).start()
        decision = transaction.push(LIVE[4]).decision
        timer.join()
    assert (decision.outcome, decision.reasons, logged(verifier)) == ("retry", ("stale_frames",), ["retry"])


@pytest.mark.parametrize("recorded", [False, True])
def test_a_slow_write_takes_its_accept_back(verifier, clock, monkeypatch, tmp_path, recorded):
    during(monkeypatch, "_insert", lambda: clock.skip(1.5))
    decision = verifier.verify(frame(), toys.write_video(tmp_path / "live.avi", LIVE) if recorded else LIVE)
    assert (decision.outcome, decision.reasons, logged(verifier)) == ("retry", ("stale_frames",), ["accept", "retry"])
    assert [entry["final_outcome"] for entry in verifier.log.entries()] == ["retry"]
    assert verifier.log.chain.verify()[2] is None


def test_an_accept_that_cannot_be_taken_back_at_once_is_never_shown(verifier, clock, monkeypatch):
    def slow_and_then_broken():
        if clock.ahead:
            raise sqlite3.OperationalError("disk I/O error")
        clock.skip(1.5)

    with monkeypatch.context() as patch:
        during(patch, "_insert", slow_and_then_broken)
        decision = verifier.verify(frame(), LIVE)
        assert decision.outcome == verifier.entry(decision)["final_outcome"] == "error"
    eventually(lambda: logged(verifier) == ["accept", "error"])


@pytest.mark.parametrize("when", ["_prepare_to_write", "_insert"])
def test_a_subject_who_is_removed_while_the_log_is_written_is_not_accepted(verifier, gallery, monkeypatch, when):
    desk = edgefr.Gallery(gallery.folder)
    during(monkeypatch, when, lambda: "holder" in desk and desk.remove("holder"))
    decision = verifier.identify(gallery, LIVE)
    assert (decision.outcome, decision.reasons, decision.subject) == ("retry", ("entry_changed",), None)
    assert (verifier.entry(decision)["final_outcome"], verifier.entry(decision)["subject"]) == ("retry", None)


def test_the_service_tells_no_accept_that_was_taken_back(toy_pack, tmp_path, clock, monkeypatch):
    with serving(toy_pack, tmp_path) as service:
        during(monkeypatch, "_insert", lambda: clock.skip(1.5))
        assert service.verify(frame(), LIVE)["outcome"] == "retry"
        events = eventually(lambda: service.gate.events.after(0)[0])
    assert [event.data["outcome"] for event in events] == ["retry"]


def test_no_verdict_waits_for_the_logs_housekeeping(toy_pack, tmp_path, monkeypatch):
    monkeypatch.setattr("edgefr.audit.log._EXPIRY_SECONDS", 0)
    began, release = threading.Event(), threading.Event()
    with edgefr.Verifier("cpu", pack=toy_pack, log=tmp_path, retention_days=1) as verifier:
        monkeypatch.setattr(AuditLog, "erase_older_than", lambda *_: (began.set(), release.wait(WAIT)))
        outcomes = [verifier.verify(frame(), LIVE).outcome for _ in range(2)]
        assert began.wait(WAIT)
        release.set()
    assert outcomes == ["accept"] * 2


def test_no_verdict_waits_for_expired_entries_to_be_erased(toy, gallery, monkeypatch):
    gallery.add("twin", toy.enroll(frame()), expires=timedelta(hours=1))
    transaction, erased = toy.transaction(gallery), []
    monkeypatch.setattr("time.time", lambda: 1e10)
    monkeypatch.setattr(Storage, "erase", lambda *details: erased.append(details))
    decision = [transaction.push(item) for item in LIVE][-1].decision
    assert (decision.subject, decision.gallery_size, erased) == ("holder", 1, [])


def test_no_verdict_waits_for_its_camera_to_close(toy, monkeypatch):
    pictures, closing_may_end, closed = iter(frames(12)), threading.Event(), threading.Event()
    sensor = SimpleNamespace(
        isOpened=lambda: True,
        read=lambda: (time.sleep(0.03), (True, next(pictures, frame())))[1],
        release=lambda: (closing_may_end.wait(WAIT), closed.set()),
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda source: sensor)
    assert toy.verify(frame(), 0).accepted and not closed.is_set()
    closing_may_end.set()
    assert closed.wait(WAIT)
