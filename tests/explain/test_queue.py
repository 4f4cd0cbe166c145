"""Explanations come after the verdict, and give way to frames."""

import copy
import pickle
import threading

import pytest

import edgefr
from edgefr.explain.queue import QUEUE_LENGTH
from faults import FaultyBackend, crash, in_the_background
from streams import eventually
from toys import frame, frames

STRANGER = frames(3, person=2)


@pytest.fixture
def backend():
    return FaultyBackend()


@pytest.fixture
def verifier(toy_pack, tmp_path, backend):
    with edgefr.Verifier(pack=toy_pack, log=tmp_path, backend=backend) as verifier:
        yield verifier


@pytest.fixture
def release(verifier, backend):
    """No explanation gets past its first step until this is set."""
    event = threading.Event()
    backend.fault = lambda model, output: in_the_background() and event.wait()
    yield event
    event.set()


def test_the_verdict_and_the_next_traveller_do_not_wait(verifier, release):
    decision = verifier.verify(frame(), STRANGER)
    assert (decision.outcome, decision.to_dict(wait=False)["explanation"]) == ("reject", None)
    assert verifier.verify(frame(), frames(5)).accepted
    assert verifier.log.entry(decision.id)["explanation_status"] == "queued"
    release.set()
    assert decision.explanation.kind == "match"
    assert verifier.log.entry(decision.id)["explanation"] == decision.to_dict()["explanation"]


def test_past_the_queues_length_one_is_recorded_as_skipped_until_it_is_read(verifier, release):
    *_, kept, skipped = (verifier.verify(frame(), STRANGER) for _ in range(QUEUE_LENGTH + 1))
    log = verifier.log
    release.set()
    eventually(lambda: log.entry(kept.id)["explanation_status"] == "done")
    assert skipped.explanation_status == log.entry(skipped.id)["explanation_status"] == "skipped"
    assert skipped.explanation == kept.explanation and log.entry(skipped.id)["explanation_status"] == "done"


def test_a_failed_explanation_is_recorded_and_leaves_the_verdict(verifier, backend):
    backend.fault = lambda model, output: in_the_background() and crash(model, output)
    decision = verifier.verify(frame(), STRANGER)
    eventually(lambda: decision.explanation_status != "queued")
    assert (decision.outcome, decision.explanation, decision.explanation_status) == ("reject", None, "failed")
    assert verifier.log.entry(decision.id)["explanation_status"] == "failed"


def test_it_is_the_same_in_the_background(toy):
    quiet, plain = (toy.explain(frame(), frame(2), background=flag) for flag in (True, False))
    assert [band.delta for band in quiet.bands] == pytest.approx([band.delta for band in plain.bands], abs=1e-6)


def test_a_copy_of_a_decision_holds_its_explanation(toy):
    decision = toy.verify(frame(), STRANGER)
    for other in (pickle.loads(pickle.dumps(decision)), copy.deepcopy(decision)):
        assert other.to_dict() == decision.to_dict() and other.explanation.kind == "match"


def test_one_that_has_not_begun_is_made_by_its_reader(verifier, release):
    first, second = (verifier.verify(frame(), STRANGER) for _ in range(2))
    assert second.explanation.kind == "match" and first.explanation_status == "queued"


def test_a_listener_that_fails_harms_no_decision_and_no_other_listener(verifier, release, caplog):
    heard = []
    verifier.on_explanation(lambda queued: 1 / 0)
    verifier.on_explanation(lambda queued: heard.append((queued.status, threading.current_thread())))
    decisions = [verifier.verify(frame(), frames(5), explain="always") for _ in range(QUEUE_LENGTH + 1)]
    release.set()
    eventually(lambda: len(heard) == len(decisions))
    assert [record.fields()["outcome"] for record in verifier.log.chain if record.kind == "decision"] == ["accept"] * 9
    assert sorted(status for status, _ in heard) == ["done"] * QUEUE_LENGTH + ["skipped"]
    assert threading.current_thread() not in dict(heard).values() and "ZeroDivisionError" in caplog.text


def test_a_listener_may_read_the_explanation(verifier):
    read = []
    verifier.on_explanation(lambda queued: read.append(queued.get()))
    assert [verifier.verify(frame(), STRANGER).explanation] == read
