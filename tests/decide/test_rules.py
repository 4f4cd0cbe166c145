"""The decision rules, on scripted frames."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefr.core.results import Outcome
from edgefr.core.settings import DecisionSettings
from edgefr.decide.rules import Evidence, FrameScores, Moment, Thresholds

NOBODY = None  # a frame with no face, or with a poor one


def frame(match=0.7, attack=0.1, crowded=False, other=False):
    return FrameScores(Moment(0, 0), match, attack, continuity=0.1 if other else 0.9, crowded=crowded)


def timed_run(script):
    """The verdict, the evidence and the verdict's moment. A number in `script` is so many seconds with no frame."""
    evidence, now = Evidence(Thresholds(0.45, 0.5, 0.05), DecisionSettings()), Moment(0, 0)
    for item in script:
        if isinstance(item, int | float):
            now = Moment(now.seconds + item, now.frames)
            continue
        now = Moment(now.seconds + 1 / 32, now.frames + 1)
        if item is not NOBODY:
            evidence.add(replace(item, moment=now))
        if verdict := evidence.verdict(now, final=False):
            return verdict, evidence, now
    return evidence.verdict(now, final=True) or (Outcome.RETRY, ()), evidence, now


def run(frames):
    return timed_run(frames)[:2]


@pytest.mark.parametrize(
    ("frames", "outcome", "reasons"),
    [
        ([frame()] * 3, "accept", ()),
        ([frame()] * 2, "retry", ()),
        ([frame(match=0.1)] * 3, "reject", ("different_person",)),
        ([frame(match=0.42)] * 20, "refer", ("close_to_threshold",)),
        ([frame(attack=0.9)], "refer", ("suspected_attack",)),
        ([frame(attack=0.5)] * 20, "refer", ("suspected_attack",)),
        ([frame(match=0.1, attack=0.9)] * 20, "refer", ("suspected_attack",)),
        ([frame()] * 4 + [frame(match=0.1, other=True)], "refer", ("change_of_person",)),
        ([NOBODY] * 20, "retry", ()),
        ([NOBODY] * 20 + [frame()] * 3, "accept", ()),
        ([frame(crowded=True)] * 40, "retry", ()),
        ([frame(), frame(match=0.0, other=True, crowded=True)] * 5, "accept", ()),
        ([frame(attack=0.99, crowded=True)] * 8 + [frame()] * 4, "refer", ("suspected_attack",)),
        ([frame(crowded=True)] * 30 + [frame(attack=0.4)] * 3 + [frame(attack=1)], "refer", ("suspected_attack",)),
        ([frame(0.8, 0.6), frame(0.4, 0.0)] * 10, "refer", ("too_few_passing_frames",)),
        ([frame()] * 4 + [1], "accept", ()),
        ([frame()] * 4 + [1.01], "retry", ()),
        ([frame()] * 4 + [NOBODY] * 31, "retry", ()),
        ([frame()] * 4 + [frame(crowded=True)] * 40, "retry", ()),
        ([frame()] * 4 + [NOBODY, 1, frame()], "retry", ()),
        ([frame()] * 4 + [NOBODY, 1] + [frame()] * 3, "accept", ()),
        ([frame()] * 4 + [8, frame()], "retry", ()),
        ([2, frame()] * 5, "accept", ()),
        ([frame(0.9)] * 3 + [1, frame(0.44)] * 2, "refer", ("too_few_passing_frames",)),
        ([frame(match=0.1)] * 4 + [8], "reject", ("different_person",)),
        ([frame(attack=0.9), 8], "refer", ("suspected_attack",)),
        ([frame(attack=math.nan)] + [frame()] * 20, "refer", ("suspected_attack",)),
    ],
)
def test_rules(frames, outcome, reasons):
    assert run(frames)[0] == (outcome, reasons)


def test_the_frame_nearest_the_mean_is_explained():
    frames = [frame(attack=0.6), frame(attack=0.82), frame(attack=1.0)]
    assert run(frames)[1].typical().attack == 0.82
    frames = [frame(match=0.0), frame(match=0.3), frame(match=0.12)]
    assert run(frames)[1].typical().match == 0.12


def test_the_traveller_cannot_tell_reject_from_refer():
    assert Outcome.REJECT.prompt is Outcome.REFER.prompt is not Outcome.ACCEPT.prompt


any_frame = st.builds(
    frame,
    match=st.sampled_from([0.0, 0.44, 0.46, 0.7, 0.9]),
    attack=st.sampled_from([0.0, 0.1, 0.49, 0.5, 1.0, math.nan]),
    crowded=st.sampled_from([False, False, True]),
    other=st.sampled_from([False, False, False, True]),
)


@settings(max_examples=500)
@given(st.lists(any_frame, max_size=25))
def test_an_accept_needs_three_good_frames_that_pass_both_tests(frames):
    good = [item for item in frames if item.match >= 0.45 and item.attack < 0.5 and not item.crowded]
    assert run(frames)[0][0] is not Outcome.ACCEPT or len(good) >= 3


pause = st.sampled_from([0.3, 0.9, 1.1, 2.9, 8])
mostly_good = st.one_of(st.just(frame()), st.just(frame()), any_frame, st.just(NOBODY), pause)


@settings(max_examples=1000)
@given(st.lists(mostly_good, min_size=3, max_size=14), st.sampled_from([0, 0, 0.5, 1.1]))
def test_an_accept_rests_on_an_unbroken_run_that_ends_within_the_last_second(script, silence):
    (outcome, _), evidence, now = timed_run([*script, silence])
    if outcome is Outcome.ACCEPT:
        passing = [item.moment.seconds for item in evidence.usable if item.match >= 0.45 and item.attack < 0.5]
        assert now.seconds - passing[-1] <= 1
        assert (
            np.diff([item.moment.seconds for item in evidence.usable if item.moment.seconds >= passing[-3]]).max() <= 3
        )


def test_a_closer_check_can_take_an_accept_back():
    (outcome, _), evidence, now = timed_run([frame()] * 5)
    for index in range(5):
        evidence.revise(index, 0.9)
    assert (outcome, evidence.verdict(now, final=True)) == ("accept", ("refer", ("suspected_attack",)))
    assert evidence.attack_score == pytest.approx(0.9)
