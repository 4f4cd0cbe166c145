"""The decision rules, on scripted scores."""

import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefr.core.results import Analysis, Outcome, Quality
from edgefr.core.settings import DecisionSettings
from edgefr.decide.case import Case
from edgefr.decide.frame_list import FrameList
from edgefr.decide.records import Moment, Picture, Run
from edgefr.decide.rules import Check, Criteria, Forget, Verdict, judge, needs_head_turn
from edgefr.presence.sighting import Sighting

CRITERIA = Criteria(0.45, 0.5, 0.05, DecisionSettings())
REFERENCE = np.array([1.0, 0, 0])
NO_MODELS = SimpleNamespace(pad=())
NOBODY = None  # a frame with no face


class Scripted(NamedTuple):
    match: float = 0.7
    attack: float = 0.1  # by the quick models
    whole: float | None = None  # by the whole check, if that differs
    crowded: bool = False
    poor: bool = False
    other: bool = False  # unlike the frames that are not
    sighting: Sighting = Sighting.SCENE

    @property
    def whole_attack(self):
        return self.attack if self.whole is None else self.whole

    def analysis(self, checked=False):
        rest = math.sqrt(1 - self.match**2)
        embedding = np.array([self.match, 0, rest] if self.other else [self.match, rest, 0])
        quality = Quality(100, 1, 0, 100, 1, ("blurred",) * self.poor, self.crowded)
        score = self.whole_attack if checked else self.attack
        return Analysis("", "", quality=quality, attack_score=score, embedding=embedding)


frame = Scripted


class Played(NamedTuple):
    verdict: Verdict
    run: Run
    now: Moment
    checks: list[int]  # the numbers of the frames that had the whole check, from 1


def play(script, criteria=CRITERIA):
    """A number in `script` is so many seconds with no frame."""
    now, shown, checks = Moment(0, 0), {}, []
    witness = SimpleNamespace(sight=lambda analysis, run, seconds: shown[now].sighting)
    frames = FrameList(REFERENCE, criteria, quick_is_whole=False, witness=witness)

    def ask(final):
        while isinstance(answer := judge(frames.records, criteria, now, final), Check | Forget):
            if isinstance(answer, Forget):
                frames.forget(answer.run)
            else:
                checks.extend(record.moment.frames for record in answer.frames)
                frames.fill_in(answer.frames, [shown[record.moment].analysis(True) for record in answer.frames])
        return answer

    verdict = None
    for item in script:
        if isinstance(item, int | float):
            now = Moment(now.seconds + item, now.frames)
            continue
        now = Moment(now.seconds + 1 / 32, now.frames + 1)
        shown[now] = item
        frames.add(now, Picture(Analysis("", "") if item is NOBODY else item.analysis(), None))
        if verdict := ask(final=False):
            break
    verdict = verdict or ask(final=True) or Verdict(Outcome.RETRY)
    return Played(verdict, Run.oldest(frames.records), now, checks)


LIVE, CROWDED = frame(), frame(crowded=True)
SUBTLE = frame(attack=0.3, whole=0.9)  # a print that the quick models pass


@pytest.mark.parametrize(
    ("frames", "outcome", "reasons"),
    [
        ([LIVE] * 3, "accept", ()),
        ([LIVE] * 2, "retry", ()),
        ([frame(match=0.1)] * 3, "reject", ("different_person",)),
        ([frame(match=0.42)] * 20, "refer", ("close_to_threshold",)),
        ([frame(attack=0.9)], "refer", ("suspected_attack",)),
        ([frame(attack=0.5)] * 20, "refer", ("suspected_attack",)),
        ([frame(match=0.1, attack=0.9)] * 20, "refer", ("suspected_attack",)),
        ([LIVE] * 4 + [frame(match=0.1, other=True)], "refer", ("change_of_person",)),
        ([NOBODY] * 20, "retry", ()),
        ([NOBODY] * 20 + [LIVE] * 3, "accept", ()),
        ([frame(0.8, 0.6), frame(0.4, 0.0)] * 10, "refer", ("too_few_passing_frames",)),
        ([frame(attack=math.nan)] + [LIVE] * 20, "refer", ("suspected_attack",)),
        ([frame(whole=math.nan)] * 20, "refer", ("suspected_attack",)),
        # No frame borrows another's whole check.
        ([frame(0.9)] + [SUBTLE] * 20, "refer", ("suspected_attack",)),
        ([frame(0.9), *[NOBODY] * 40] + [SUBTLE] * 20, "refer", ("suspected_attack",)),
        ([frame(0.9, 0), frame(0.9, 0), frame(0.7, 0, whole=0.6)], "refer", ("too_few_passing_frames",)),
        ([LIVE] * 3 + [frame(whole=0.6)], "refer", ("too_few_passing_frames",)),
        ([frame(attack=0.6, whole=0.2)] * 20, "accept", ()),
        # A second face.
        ([CROWDED] * 40, "retry", ()),
        (([CROWDED] * 5 + [LIVE]) * 20, "retry", ()),
        ([CROWDED] * 20 + [LIVE] * 10 + [CROWDED], "retry", ()),
        ([CROWDED] * 20 + [LIVE] * 22, "accept", ()),
        ([CROWDED] * 99 + [LIVE] * 35, "accept", ()),
        ([CROWDED] * 4 + [LIVE] * 3, "retry", ()),
        ([frame(attack=0.65, crowded=True)] + [LIVE] * 5, "accept", ()),
        ([frame(attack=0.9), CROWDED] + [LIVE] * 5, "accept", ()),
        ([LIVE] * 4 + [CROWDED], "retry", ()),
        ([LIVE] * 4 + [frame(crowded=True, poor=True)], "retry", ()),
        ([LIVE, frame(match=0.0, other=True, crowded=True)] + [LIVE] * 5, "accept", ()),
        ([frame(attack=0.99, crowded=True)] * 8 + [LIVE] * 4, "refer", ("suspected_attack",)),
        ([frame(attack=0.6, whole=0.2, crowded=True)] * 40, "retry", ()),
        ([SUBTLE._replace(crowded=True)] * 8, "refer", ("suspected_attack",)),
        ([frame(attack=0.9)] * 3 + [CROWDED] * 30, "refer", ("suspected_attack",)),
        ([frame(attack=0.99, crowded=True, poor=True)] * 20, "retry", ()),
        # Time.
        ([LIVE] * 4 + [1], "accept", ()),
        ([LIVE] * 4 + [1.01], "retry", ()),
        ([LIVE] * 4 + [NOBODY] * 31, "retry", ()),
        ([LIVE] * 4 + [NOBODY, 1, LIVE], "retry", ()),
        ([LIVE] * 4 + [NOBODY, 1] + [LIVE] * 3, "accept", ()),
        ([LIVE] * 4 + [8, LIVE], "retry", ()),
        ([2, LIVE] * 5, "accept", ()),
        ([frame(0.9)] * 3 + [1, frame(0.44)] * 2, "refer", ("too_few_passing_frames",)),
        # A run that has ended is forgotten, unless it looked like an attack.
        ([frame(match=0.1)] * 4 + [8], "retry", ()),
        ([frame(match=0.1, other=True), NOBODY, 120] + [LIVE] * 5, "accept", ()),
        ([frame(attack=0.9), 8], "refer", ("suspected_attack",)),
        ([SUBTLE, NOBODY, 120] + [LIVE] * 5, "refer", ("suspected_attack",)),
        ([frame(attack=0.9, whole=0.3), NOBODY, 120] + [LIVE] * 5, "accept", ()),
    ],
)
def test_rules(frames, outcome, reasons):
    assert play(frames).verdict == (outcome, reasons)


def test_an_accepts_three_frames_are_checked_one_by_one_as_they_come():
    assert [play([LIVE] * count + [NOBODY] * 9 + [LIVE] * 9).checks[:3] for count in (5, 3)] == [[3, 4, 5], [3, 13, 14]]
    assert play([frame(attack=0.9)] * 20).checks == play([frame(match=0.1)] * 20).checks == [10, 11, 12]


def test_the_list_stays_short_in_a_long_crowd():
    assert len(play([CROWDED, frame(crowded=True, poor=True)] * 200).run.records) <= 33


def explained(script):
    played = play(script)
    return Case.of(played.run, CRITERIA, played.verdict.reasons, None, NO_MODELS, None)


def test_the_frame_nearest_the_mean_on_its_side_of_the_threshold_is_explained():
    assert explained([frame(attack=0.6), frame(attack=0.82), frame(attack=1.0)]).frame.attack == 0.82
    assert explained([frame(match=0.0), frame(match=0.3), frame(match=0.12)]).frame.match == pytest.approx(0.12)
    assert explained([frame(attack=0.49), frame(attack=0.1), frame(attack=1.0)]).frame.attack == 1
    assert explained([frame(match=0.46), frame(match=0.5), frame(match=0.2)]).frame.match == pytest.approx(0.2)


def test_the_traveller_cannot_tell_reject_from_refer():
    assert Outcome.REJECT.prompt is Outcome.REFER.prompt is not Outcome.ACCEPT.prompt


attack_scores = st.sampled_from([0.0, 0.1, 0.49, 0.5, 1.0, math.nan])
rarely = st.sampled_from([False] * 5 + [True])
sightings = st.sampled_from([Sighting.SCENE] * 6 + list(Sighting))
any_frame = st.builds(
    frame, st.sampled_from([0.0, 0.44, 0.46, 0.7, 0.9]), attack_scores, attack_scores, rarely, rarely, rarely, sightings
)
pause = st.sampled_from([0.3, 0.9, 1.1, 2.9, 8])
scripts = st.lists(st.one_of(st.just(LIVE), any_frame, any_frame, st.just(NOBODY), pause), min_size=3, max_size=25)


@settings(max_examples=1000)
@given(scripts)
def test_a_verdict_rests_on_checked_frames_and_its_explanation_agrees_with_it(script):
    (outcome, reasons), run, now, checks = play(script)
    assert len(checks) == len(set(checks))
    assert ("suspected_attack" in reasons) == CRITERIA.is_attack(run.attack_score)
    if outcome is Outcome.ACCEPT:
        shown = [item for item in script if not isinstance(item, int | float)]
        sound = [
            record.moment
            for record in run.records
            if (item := shown[record.moment.frames - 1]).match >= 0.45 and item.whole_attack < 0.5
            if record.moment.frames in checks and not (item.crowded or item.poor) and item.sighting.proof
        ]
        assert len(sound) >= 3 and now.seconds - sound[-1].seconds <= 1
    if outcome is not Outcome.RETRY and reasons != ("change_of_person",):
        case = Case.of(run, CRITERIA, reasons, None, NO_MODELS, None)
        looks_right = case.frame.attack < 0.5 if case.attacked else case.frame.match >= 0.45
        assert looks_right == (outcome is Outcome.ACCEPT or reasons == ("scene_hidden",))


STILL, MOVED, HIDDEN, PLAIN = (
    frame(sighting=Sighting[name]) for name in ("NOTHING_YET", "MOVEMENT", "SCENE_HIDDEN", "TOO_PLAIN")
)


@pytest.mark.parametrize(
    ("script", "outcome", "reasons", "seen"),
    [
        ([STILL] * 2 + [MOVED] * 9, "accept", (), 5),
        ([STILL] * 200 + [MOVED] * 9, "accept", (), 203),
        ([HIDDEN] * 40 + [LIVE] * 9, "accept", (), 43),
        ([STILL] * 300, "retry", ("no_movement",), 300),
        ([STILL] * 999, "retry", ("no_movement",), 600),
        ([MOVED] * 2 + [STILL] * 30, "retry", ("no_movement",), 32),
        ([MOVED] * 4 + [STILL] * 30, "retry", ("no_movement",), 34),
        ([HIDDEN] * 3, "refer", ("scene_hidden",), 3),
        ([HIDDEN] * 300, "refer", ("scene_hidden",), 65),
        # A print's edges leave the room in view, and then it comes closer. No frame has both.
        ([frame(attack=0.9)] * 3 + [HIDDEN] * 20, "refer", ("scene_hidden",), 23),
        ([STILL._replace(match=0.1)] * 30, "reject", ("different_person",), 12),
        ([STILL._replace(attack=0.3, whole=0.9)] * 300, "refer", ("suspected_attack",), 14),
    ],
)
def test_each_frame_of_an_accept_has_its_own_proof_of_presence(script, outcome, reasons, seen):
    played = play(script)
    assert (played.verdict, played.now.frames) == (Verdict(outcome, reasons), seen)


def test_waiting_costs_few_whole_checks():
    assert play([STILL] * 300 + [MOVED] * 3).checks == [10, 11, 12, 301, 302, 303]
    assert len(play([STILL] * 300 + [frame(attack=0.3, whole=1, sighting=Sighting.MOVEMENT)] * 30).checks) < 20


def test_without_the_check_of_presence_no_proof_is_needed():
    assert play([HIDDEN] * 3, CRITERIA._replace(settings=DecisionSettings(presence=False))).verdict.outcome == "accept"


@pytest.mark.parametrize(
    ("script", "asked"), [([STILL] * 64, False), ([STILL] * 65, True), ([PLAIN] * 12, True), ([HIDDEN] * 70, False)]
)
def test_a_head_turn_is_asked_for_only_where_it_helps(script, asked):
    _, run, now, _ = play(script)
    assert needs_head_turn(run, CRITERIA, now) == asked
