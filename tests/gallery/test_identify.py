"""A search is a transaction: the same rules, with thresholds for the gallery's size."""

import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgefr
import toys
from edgefr.core.settings import DecisionSettings
from edgefr.decide.records import FrameRecord, Moment, Role
from edgefr.decide.rules import Criteria, Standing, judge
from edgefr.gallery.thresholds import largest_gallery, search_thresholds
from edgefr.models.manifest import load_model
from edgefr.models.pack import Calibration
from faults import FaultyBackend

FRAMES = toys.frames(13)


def turned(reference, score, seed=0):
    """A reference with no picture, whose embedding has this cosine with the given one's."""
    own = reference.embedding.astype(np.float64)
    other = np.random.default_rng(seed).normal(size=len(own))
    other -= (other @ own) * own
    embedding = score * own + np.sqrt(1 - score**2) * other / np.linalg.norm(other)
    return replace(reference, embedding=embedding.astype(np.float32), crop=None, masked={})


@pytest.fixture(scope="module")
def holder(toy):
    return toy.enroll(toys.frame(1))


@pytest.fixture
def gallery(holder, tmp_path):
    """The holder, and two people who look quite different."""
    made = edgefr.Gallery(tmp_path / "flight")
    made.add_many([("near", turned(holder, 0.2)), ("far", turned(holder, 0, 1))])
    made.add("holder", holder)
    return made


def test_an_enrolled_traveller_is_found_and_explained_as_in_a_verification(toy, gallery, holder):
    found = toy.identify(gallery, FRAMES, explain="always")
    verified = toy.verify(holder, FRAMES, explain="always")
    assert (found.outcome, found.subject, found.gallery, found.gallery_size) == ("accept", "holder", "flight", 3)
    assert [candidate.subject for candidate in found.candidates] == ["holder", "near", "far"]
    assert (found.frames_seen, found.attack_score) == (verified.frames_seen, verified.attack_score)
    assert found.match_score == pytest.approx(verified.match_score) == found.candidates[0].score
    assert found.match_threshold > verified.match_threshold and verified.subject is verified.gallery is None
    deltas = [[band.delta for band in decision.explanation.bands] for decision in (found, verified)]
    assert deltas[0] == pytest.approx(deltas[1], abs=1e-5) and found.explanation.reference is None


@pytest.mark.parametrize(
    ("frames", "outcome", "reason"),
    [
        (lambda: toys.frames(13, person=2), "reject", "not_enrolled"),
        (lambda: toys.frames(13, attack=True), "refer", "suspected_attack"),
        (lambda: [*FRAMES[:3], *toys.frames(2, person=2)], "refer", "change_of_person"),
        (lambda: toys.frames(6, centres=((84, 240),)), "retry", "outside_zone"),
        (lambda: [*FRAMES[:4], *toys.frames(32, centres=())], "retry", "stale_frames"),
    ],
)
def test_no_other_outcome_names_a_subject(toy, gallery, frames, outcome, reason):
    decision = toy.identify(gallery, frames())
    assert (decision.outcome, decision.reasons[0], decision.subject) == (outcome, reason, None)
    assert (decision.explanation is not None) == decision.flagged == bool(decision.candidates)


def test_a_double_enrolment_is_reported_and_referred(toy, gallery, holder):
    assert not gallery.add("other", turned(holder, 0.3, 5)).duplicates
    assert [twin.subject for twin in gallery.add("twin", turned(holder, 0.75, 6)).duplicates] == ["holder"]
    decision = toy.identify(gallery, FRAMES)
    assert (decision.outcome, decision.reasons, decision.subject) == ("refer", ("close_candidates",), None)
    assert [candidate.subject for candidate in decision.candidates[:2]] == ["holder", "twin"]
    assert "Two enrolled people" in decision.explanation.summary


def test_the_threshold_follows_the_size_until_the_data_ends(toy, toy_pack, holder, tmp_path):
    gallery = edgefr.Gallery(tmp_path)
    gallery.add("holder", turned(holder, 0.75))
    assert toy.identify(gallery, FRAMES).subject == "holder"
    gallery.add_many((f"seat {seat}", turned(holder, 0, seat)) for seat in range(99))
    decision = toy.identify(gallery, FRAMES)
    assert (decision.reasons, decision.match_threshold) == (("close_to_threshold",), pytest.approx(0.8))
    assert "presented face alone" in decision.explanation.notes[0]
    gallery.add("holder", holder, replace=True)
    assert toy.identify(gallery, FRAMES).subject == "holder"
    gallery.add("one too many", turned(holder, 0, 100))
    decision = toy.identify(gallery, FRAMES)
    assert (decision.outcome, decision.reasons, decision.subject) == ("refer", ("gallery_too_large",), None)
    assert decision.candidates[0].subject == "holder"
    lenient = edgefr.Verifier("cpu", pack=toy_pack, settings=edgefr.Settings(gallery={"max_fpir": 0.01}))
    assert lenient.identify(gallery, FRAMES).subject == "holder"


@pytest.mark.parametrize("when", ["between frames", "after the last frame", "during the attack check"])
def test_someone_who_is_removed_in_mid_transaction_is_not_accepted(toy_pack, gallery, when, tmp_path):
    backend, desk = FaultyBackend(), edgefr.Gallery(gallery.folder)
    verifier = toys.with_slow_pad(toy_pack, toys.write_slow_pad(tmp_path / "slow"), backend=backend)
    transaction = verifier.transaction(gallery, explain="never")
    for frame in FRAMES[:4]:
        transaction.push(frame, 0)
    if when == "during the attack check":
        backend.fault = lambda model, _: model.manifest.name == "slow" and "holder" in desk and desk.remove("holder")
    else:
        desk.remove("holder")
    if when != "after the last frame":
        transaction.push(FRAMES[4], 0)
    assert (transaction.finish().reasons, transaction.decision.gallery_size) == (("not_enrolled",), 2)


def test_an_empty_or_expired_gallery_admits_nobody(toy, holder, tmp_path, monkeypatch):
    gallery = edgefr.Gallery(tmp_path)
    gallery.add("holder", holder, expires=timedelta(hours=1))
    monkeypatch.setattr("time.time", lambda: 1e10)
    decision = toy.identify(gallery, FRAMES)
    assert (decision.outcome, decision.match_score, decision.gallery_size) == ("reject", None, 0)
    assert decision.explanation is None


def test_a_gallery_that_is_lost_in_mid_transaction_is_an_error(toy, gallery):
    transaction = toy.transaction(gallery)
    shutil.rmtree(gallery.folder)
    decision = transaction.push(FRAMES[0]).decision
    assert (decision.outcome, decision.reasons) == ("error", ("gallery_fault",)) and "gallery.sqlite" in decision.error


def test_a_gallery_is_bound_to_one_embedder(toy, gallery, holder, tmp_path):
    foreign, other = replace(holder, embedder="0" * 64), edgefr.Gallery(tmp_path / "other")
    with pytest.raises(edgefr.InputError, match="another embedder"):
        gallery.add("foreign", foreign)
    transaction = toy.transaction(other)
    other.add("foreign", foreign)
    assert transaction.push(FRAMES[0]).decision.reasons == ("gallery_fault",)
    with pytest.raises(edgefr.InputError, match="another embedder"):
        toy.identify(other, FRAMES)
    with pytest.raises(edgefr.InputError, match="expected a Gallery"):
        toy.identify(str(gallery.folder), FRAMES)


scores = st.floats(-1, 1) | st.floats(0.5, 0.8) | st.just(np.nan)


@given(st.lists(st.tuples(scores, st.floats(0, 0.6)), min_size=1, max_size=14), scores, st.booleans(), st.booleans())
def test_a_search_accepts_only_what_a_verification_at_its_threshold_would(frames, runner_up, supported, final):
    records = [
        FrameRecord(Moment(0, number), 0, Role.USABLE, match, attack, whole_attack=attack)
        for number, (match, attack) in enumerate(frames)
    ]
    search = Criteria(0.45, 0.5, 0.05, DecisionSettings(), Standing(0.6, 0.5, supported, runner_up))
    verification = Criteria(0.6, 0.5, 0.05, DecisionSettings())
    found, verified = (judge(records, item, records[-1].moment, final) for item in (search, verification))
    clear = supported and runner_up < 0.5
    assert (found is not None and found.outcome == "accept") == (clear and verified == ("accept", ()))


def test_the_standard_thresholds_rise_with_the_size_and_end_at_a_thousand():
    sface = load_model("sface").manifest.sha256
    own = Calibration(0.45, (sface,))
    found = [search_thresholds(sface, own, size) for size in (0, 1, 10, 100, 299, 1000)]
    assert all(0.45 <= item.rival <= item.match and item.supported for item in found)
    assert [item.match for item in found] == sorted(item.match for item in found) and found[4].match > 0.54
    assert largest_gallery(sface, own) == 1000 and not search_thresholds(sface, own, 1001).supported
    assert largest_gallery("0" * 64, own) == 0 and not search_thresholds("0" * 64, own, 1).supported


def test_a_small_calibration_can_raise_the_standard_thresholds_and_a_large_one_replaces_them():
    sface = load_model("sface").manifest.sha256
    small = Calibration(0.4, (sface,), curve=((0.3, 0.01), (0.4, 1e-4)), bounds=((0.01, 0.35), (0.001, 0.4)))
    assert search_thresholds(sface, small, 299) == search_thresholds(sface, None, 299)
    lookalikes = Calibration(0.4, (sface,), curve=((0.3, 0.01), (0.7, 1e-4)))
    assert search_thresholds(sface, lookalikes, 299) == (0.7, 0.7, True)
    large = Calibration(0.4, (sface,), bounds=((1e-5, 0.4), (1e-7, 0.5)))
    assert search_thresholds(sface, large, 1000).match == pytest.approx(0.45)
    assert largest_gallery(sface, large) == 10_000
