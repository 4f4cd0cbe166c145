"""Explanations come after the verdict, and give way to frames."""

import copy
import pickle
import threading

import pytest

import edgefr
from edgefr.core.errors import DeviceError
from edgefr.decide import transaction
from edgefr.engine import gaps as pacing
from edgefr.explain.queue import QUEUE_LENGTH
from streams import eventually
from toys import frame, frames

STRANGER = frames(3, person=2)


@pytest.fixture
def verifier(toy_pack, tmp_path):
    with edgefr.Verifier("cpu", pack=toy_pack, log=tmp_path) as verifier:
        yield verifier


@pytest.fixture
def release(monkeypatch, verifier):
    """No explanation starts until this is set."""
    event, explain = threading.Event(), transaction.explain_match
    monkeypatch.setattr(transaction, "explain_match", lambda *given, **named: event.wait() and explain(*given, **named))
    yield event
    event.set()


def test_the_verdict_and_the_next_traveller_do_not_wait(verifier, release):
    decision = verifier.verify(frame(), STRANGER)
    assert (decision.outcome, decision.to_dict(wait=False)["explanation"]) == ("reject", None)
    assert verifier.verify(frame(), frames(5)).accepted
    assert verifier.conclusions.log.entry(decision.id)["explanation_status"] == "queued"
    release.set()
    assert decision.explanation.kind == "match"
    assert verifier.conclusions.log.entry(decision.id)["explanation"] == decision.to_dict()["explanation"]


def test_past_the_queues_length_one_is_recorded_as_skipped_until_it_is_read(verifier, release):
    *_, kept, skipped = (verifier.verify(frame(), STRANGER) for _ in range(QUEUE_LENGTH + 1))
    log = verifier.conclusions.log
    release.set()
    eventually(lambda: log.entry(kept.id)["explanation_status"] == "done")
    assert skipped.explanation_status == log.entry(skipped.id)["explanation_status"] == "skipped"
    assert skipped.explanation == kept.explanation and log.entry(skipped.id)["explanation_status"] == "done"


def test_a_failed_explanation_is_recorded_and_leaves_the_verdict(verifier, monkeypatch):
    def broken(*given, **named):
        raise DeviceError("lost the device")

    monkeypatch.setattr(transaction, "explain_match", broken)
    decision = verifier.verify(frame(), STRANGER)
    assert (decision.outcome, decision.explanation, decision.explanation_status) == ("reject", None, "failed")
    assert verifier.conclusions.log.entry(decision.id)["explanation_status"] == "failed"


def test_it_is_the_same_in_the_background(toy):
    quiet, plain = (toy.explain(frame(), frame(2), background=flag) for flag in (True, False))
    assert [band.delta for band in quiet.bands] == pytest.approx([band.delta for band in plain.bands], abs=1e-6)


def test_a_copy_of_a_decision_holds_its_explanation(toy):
    decision = toy.verify(frame(), STRANGER)
    for other in (pickle.loads(pickle.dumps(decision)), copy.deepcopy(decision)):
        assert other.to_dict() == decision.to_dict() and other.explanation.kind == "match"


class Clock:
    """Stands in for the time, and for the event whose `wait` lets it pass."""

    now = 1000.0

    def monotonic(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("gap", "idle", "busy", "waits"),
    [
        (0.027, 0.001, False, 0),  # 30 frames a second: it fits
        (0.027, 0.024, False, 0.053),  # the next frame is due, so it waits until that is overdue
        (0.001, 0.000, False, 0.051),  # frames back to back
        (0.027, 0.000, True, 0.1),  # never a gap: it still gets its share
    ],
)
def test_background_work_waits_for_a_gap_that_fits(monkeypatch, gap, idle, busy, waits):
    monkeypatch.setattr(pacing, "time", clock := Clock())
    traffic = pacing.Traffic()
    for pause in (gap, idle):
        with traffic.foreground():
            clock.wait(0.006)
        clock.wait(pause)
    if busy:
        (frame_in_progress := traffic.foreground()).__enter__()
    start = clock.now
    traffic.wait_for_gap(0.004, clock)
    assert clock.now - start == pytest.approx(waits, abs=0.003)
    if busy:
        frame_in_progress.__exit__(None, None, None)
