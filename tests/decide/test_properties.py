"""Seeded properties of whole transactions, on the toy pack."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import edgefr
from toys import frame, frames

LOOKS = {
    "holder": frames(8),
    "print": frames(8, attack=True),
    "stranger": frames(8, person=2),
    "nobody": frames(8, centres=[]),
    "two": frames(8, centres=[(160, 240), (480, 240)]),
}
LOOKS["print beside stranger"] = [
    np.hstack([left[:, 160:480], right[:, 160:480]])
    for left, right in zip(LOOKS["print"], LOOKS["stranger"], strict=True)
]
SCENE = [frame(seed=seed, centres=[]) for seed in range(70, 75)]  # so that every frame of the holder proves presence
LOOK_OF = {"holder": {}, "stranger": {"person": 2}, "print": {"attack": True}}
FAULTS = ("nan in detector", "nan in embedder", "nan in pad", "raise in pad", "float frame", "time-out", "camera")


def events(*looks):
    shown = st.tuples(st.sampled_from(looks), st.integers(0, 7))
    return st.lists(st.one_of(shown, shown, shown, shown, st.tuples(st.sampled_from(FAULTS), st.just(0))), max_size=16)


def broken(name):
    def fault(model, output):
        if name.endswith(model.manifest.role):
            output[...] = np.nan if name.startswith("nan") else 1 / 0

    return fault


def play(faulty, reference, script):
    """The outcome, the distinct good frames before it, and whether a fault came before it."""
    verifier, backend = faulty
    good, faulted = set(), False
    with verifier.transaction(reference, explain="never") as transaction:
        for empty in SCENE:
            transaction.push(empty, 0)
        for name, number in script:
            if transaction.decision is not None:
                break
            if name in LOOKS:
                transaction.push(LOOKS[name][number], 1)
                good |= {number} if name == "holder" else set()
            elif name == "float frame":
                with pytest.raises(edgefr.InputError):
                    transaction.push(np.full((480, 640, 3), np.nan))
            elif name == "time-out":
                transaction.push(frame(seed=50), 11)
            else:
                faulted = True
                with backend.failing(broken(name)):
                    transaction.fail("camera_fault", "") if name == "camera" else transaction.push(frame(seed=60), 1)
    return transaction.decision.outcome, len(good), faulted


@settings(max_examples=120)
@given(events("holder", "holder", "holder", *LOOKS))
@example([("holder", number) for number in range(3)])
def test_no_run_of_frames_and_faults_is_accepted_without_three_good_frames(faulty, script):
    outcome, good, faulted = play(faulty, frame(), script)
    assert (outcome == "error") if faulted else (outcome != "accept" or good >= 3)
    if script and all(name == "holder" for name, _ in script) and good >= 3:
        assert outcome == "accept"


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(["print", "stranger", "print beside stranger"]), st.integers(0, 7))))
def test_a_print_of_the_holder_with_a_live_stranger_is_never_accepted(faulty, script):
    assert play(faulty, frame(), script)[0] != "accept"


def blended(share, **look):
    """Frames of a face between the holder's and a stranger's."""
    pairs = zip(frames(8, **look), frames(8, person=2, **look), strict=True)
    return [(share * holder + (1 - share) * stranger).astype(np.uint8) for holder, stranger in pairs]


# Alike enough that going from one to the other is no change of person.
LOOKS["older print"], LOOKS["look-alike"] = blended(0.75, attack=True), blended(0.53)


@settings(max_examples=20)
@given(st.permutations([*(("older print", n) for n in range(2)), *(("look-alike", n) for n in range(3))]))
def test_a_print_with_a_live_look_alike_passes_both_means_and_is_still_referred(toy, script):
    decision = toy.verify(frame(), [LOOKS[name][number] for name, number in script], explain="never")
    assert (decision.outcome, decision.reasons) == ("refer", ("too_few_passing_frames",))
    assert decision.match_score >= decision.match_threshold and decision.attack_score < decision.attack_threshold


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(0, 99))
def test_comparing_is_symmetric(toy, one, other):
    first, second = toy.enroll(frame(one, seed=1)), frame(other, seed=2)
    assert toy.compare(first, second) == toy.compare(second, first)


@pytest.fixture(scope="module")
def clock():
    """The machine's time, as a transaction reads it."""
    with mock.patch("edgefr.decide.clock.time") as time:
        time.monotonic.return_value = 1000.0
        yield time.monotonic


def test_a_frame_after_a_long_silence_does_not_accept_those_before(toy, clock):
    transaction = toy.transaction(frame())
    for item in LOOKS["holder"][:4]:
        transaction.push(item)
    clock.return_value += 60
    assert transaction.push(LOOKS["holder"][4]).decision.reasons == ("camera_fault",)


@settings(max_examples=80)
@given(
    st.integers(3, 4),
    st.lists(
        st.tuples(st.sampled_from(["nobody", "two", "covered lens"]), st.sampled_from([0.25, 0.5, 4])), max_size=4
    ),
    st.sampled_from([0, 0.25, 1.25, 8]),
    st.booleans(),
)
def test_an_accept_needs_the_holder_within_the_last_second(toy, clock, count, afterwards, silence, recorded):
    """The transaction ends at its deadline or by `finish`, on the machine's clock or on a recording's."""
    start, transaction = clock.return_value, toy.transaction(frame(), explain="never")
    for empty in SCENE:
        transaction.push(empty, 0 if recorded else None)
    for number, (name, wait) in enumerate([("holder", 0)] * count + afterwards):
        clock.return_value += wait
        picture = np.zeros_like(LOOKS["nobody"][0]) if name == "covered lens" else LOOKS[name][number]
        transaction.push(picture, clock.return_value - start if recorded else None)
    clock.return_value += silence
    decision = transaction.finish()
    alone = all(name != "two" for name, _ in afterwards)
    assert decision.accepted == (alone and clock.return_value - start <= 1)
    assert decision.reasons[:1] in ((), ("stale_frames",), ("camera_fault",)) or "second_face" in decision.reasons


def test_timestamps_that_stand_still_do_not_keep_a_frame_fresh(toy, clock):
    transaction = toy.transaction(frame())
    for item in SCENE + LOOKS["holder"][:4]:
        transaction.push(item, 0)
    clock.return_value += 2
    transaction.push(LOOKS["nobody"][0], 0)
    assert transaction.finish().reasons == ("stale_frames",)


def test_a_frame_that_waited_in_a_queue_does_not_accept(toy, clock):
    transaction = toy.transaction(frame())
    steps = [transaction.push(item, arrived=clock.return_value - 1.5) for item in LOOKS["holder"]]
    assert steps[-1].decision is None and transaction.finish().reasons == ("stale_frames",)
    for wrong in (clock.return_value + 1, np.nan, "0"):
        with pytest.raises(edgefr.InputError, match="arrived"):
            transaction.push(frame(), arrived=wrong)


def test_a_live_frame_that_took_seconds_to_analyse_does_not_accept(faulty, clock):
    def slowly(model, output):
        clock.return_value += 1.5 * (model.manifest.role == "detector")

    verifier, backend = faulty
    for stamped, recorded in ((False, False), (True, False), (True, True)):
        transaction = verifier.transaction(frame())
        with backend.failing(slowly):
            for number, item in enumerate(LOOKS["holder"][:5]):
                transaction.push(item, number / 30 if stamped else None, recorded=recorded)
        assert transaction.finish().accepted == recorded


def with_bystander(picture, place):
    """Someone at the frame's edge, outside the capture zone."""
    picture = picture.copy()
    picture[160:320, place : place + 120] = frame(3)[160:320, 260:380]
    return picture


@settings(max_examples=30)
@given(
    st.sampled_from(["holder", "stranger", "print"]),
    st.lists(st.sampled_from([None, None, 0, 520, "alone"]), min_size=8, max_size=12),
)
def test_a_face_outside_the_zone_changes_no_decision(toy, name, visits):
    plain, visited = [], []
    for number, visit in enumerate(visits):
        picture = frame(seed=number, **({"centres": []} if visit == "alone" else LOOK_OF[name]))
        plain.append(picture)
        visited.append(picture if visit is None else with_bystander(picture, 0 if visit == "alone" else visit))
    first, second = (toy.verify(frame(), clip, explain="never") for clip in (plain, visited))
    assert (second.outcome, second.frames_used) == (first.outcome, first.frames_used)
    assert second.reasons == first.reasons or first.outcome == "retry"


def test_a_face_outside_the_zone_gets_a_prompt_and_no_verdict(toy, toy_pack):
    far = edgefr.Verifier("cpu", pack=toy_pack, settings=edgefr.Settings(zone={"min_face": 0.5}))
    for verifier, centre, reason, prompt in (
        (toy, 85, "outside_zone", "Move to the centre"),
        (far, 320, "too_far", "Move closer"),
    ):
        steps = []
        decision = verifier.verify(frame(), frames(centres=[(centre, 240)]), on_step=steps.append)
        assert (decision.outcome, decision.reasons) == ("retry", (reason,))
        assert {step.prompt for step in steps} == {prompt}


def test_the_holder_outside_the_zone_does_not_open_the_gate_for_a_stranger(toy):
    clip = frames(person=2)
    for picture, holder in zip(clip, frames(), strict=True):
        picture[160:320, :160] = holder[160:320, 240:400]
    assert toy.verify(frame(), clip, explain="never").outcome == "reject"
