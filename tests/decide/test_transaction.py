"""The public objects, end to end on the toy pack."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import edgefr
import toys
from faults import crash
from toys import frame, frames


@pytest.fixture(scope="module")
def holder(toy):
    return toy.enroll(frame())


def test_the_three_verdicts(toy, holder):
    accepted = toy.verify(holder, frames())
    assert (accepted.outcome, accepted.explanation, accepted.pack) == ("accept", None, "toy")
    referred = toy.verify(holder, frames(attack=True))
    assert (referred.outcome, referred.explanation.kind) == ("refer", "attack")
    assert referred.explanation.score == pytest.approx(referred.attack_score, abs=0.01)
    rejected = toy.verify(holder, frames(person=2))
    assert (rejected.outcome, rejected.explanation.kind) == ("reject", "match")
    assert rejected.explanation.score == pytest.approx(rejected.match_score, abs=0.01)


def test_explain_modes(toy, holder):
    assert toy.verify(holder, frames(), explain="always").explanation.kind == "match"
    assert toy.verify(holder, frames(person=2), explain="never").explanation is None


def test_results_are_frozen(toy, holder):
    decision = toy.verify(holder, frames(person=2))
    with pytest.raises(dataclasses.FrozenInstanceError):
        decision.outcome = "accept"
    assert not decision.accepted


def test_a_second_face_prompts_and_never_counts(toy, holder):
    with toy.transaction(holder) as transaction:
        steps = [transaction.push(item) for item in frames(centres=[(160, 240), (480, 240)])]
    assert {step.prompt for step in steps} == {edgefr.Prompt.ONE_PERSON}
    assert (transaction.decision.outcome, transaction.decision.reasons) == ("retry", ("second_face",))


def test_the_followed_face_is_kept_when_another_comes_nearer_the_centre(toy, holder):
    with toy.transaction(holder) as transaction:
        transaction.push(frame(centres=[(96, 240)]))
        step = transaction.push(frame(centres=[(96, 240), (320, 240)]))
    assert step.face.centre == pytest.approx((96, 240), abs=2)


def test_a_repeated_frame_is_a_fault_and_no_evidence(toy, holder):
    decision = toy.verify(holder, [frame()] * 20)
    assert (decision.outcome, decision.reasons) == ("error", ("frozen_camera",))
    assert toy.verify(holder, frames(2) * 10).outcome == "retry"
    assert toy.verify(holder, [item for item in frames(5) for _ in range(3)]).outcome == "accept"


def test_a_camera_that_freezes_later_is_a_fault(toy, holder):
    transaction = toy.transaction(holder)
    for second, item in enumerate([frame(seed=1), frame(), frame(), frame()]):
        step = transaction.push(item, second)
    assert step.decision.reasons == ("frozen_camera",)


def test_a_black_picture_is_only_no_face(toy, holder):
    decision = toy.verify(holder, [np.zeros((480, 640, 3), np.uint8)] * 9)
    assert (decision.outcome, decision.reasons) == ("retry", ("no_face",))


def test_a_file_counts_its_own_time(toy, holder, tmp_path):
    video = toys.write_video(tmp_path / "late.avi", frames(12, centres=[]) + frames(6), fps=1)
    assert toy.verify(holder, video).outcome == "retry"
    assert toy.verify(holder, video, deadline=20).outcome == "accept"


@pytest.mark.parametrize("count", [40, 320])
def test_a_recording_that_goes_on_without_the_holder_is_not_accepted(toy, holder, tmp_path, count):
    """It ends before the deadline, or runs into it. Frames with no times of their own are counted instead."""
    pictures = frames(4) + [np.zeros((480, 640, 3), np.uint8)] * count
    for source in (toys.write_video(tmp_path / "left.avi", pictures, fps=30), pictures):
        decision = toy.verify(holder, source)
        assert (decision.outcome, decision.reasons) == ("retry", ("stale_frames", "no_face"))


@pytest.mark.parametrize("timestamp", [1e308, -1e308, 10**400, np.inf, np.nan, "0"])
def test_a_wild_timestamp_is_refused_and_the_transaction_goes_on(toy, holder, timestamp):
    transaction = toy.transaction(holder)
    with pytest.raises(edgefr.InputError, match="timestamp"):
        transaction.push(frame(), timestamp)
    assert [transaction.push(item, 1.8e9 + n / 30) for n, item in enumerate(frames(5))][-1].decision.accepted


@pytest.mark.parametrize(
    "bad", [frame(centres=[]), toys.masked(frame()), frame() / 255, b"", b"no picture", b"edgefr reference\n", None]
)
def test_an_error_about_one_of_two_pictures_says_which(toy, bad):
    calls = {
        "first picture": lambda: toy.compare(bad, frame()),
        "second picture": lambda: toy.compare(frame(), bad),
        "reference": lambda: toy.verify(bad, frames(1)),
    }
    for role, call in calls.items():
        with pytest.raises(edgefr.InputError, match=f"^{role}: "):
            call()


def test_an_error_about_an_explained_picture_says_which(toy):
    for role, pair in (("reference", (b"", frame())), ("probe", (frame(), b""))):
        with pytest.raises(edgefr.InputError, match=f"^{role}: "):
            toy.explain(*pair)


def test_a_decision_is_final(toy, holder):
    with toy.transaction(holder) as transaction:
        for item in frames(person=2) + frames():
            step = transaction.push(item)
    assert step.decision is transaction.decision
    assert (step.decision.outcome, step.prompt) == ("reject", edgefr.Prompt.WAIT_FOR_OFFICER)


@pytest.mark.parametrize("role", ["detector", "embedder", "pad"])
@pytest.mark.parametrize("fault", ["nan", "raise"])
def test_a_faulty_backend_ends_in_error(faulty, holder, role, fault):
    def broken(model, output):
        if model.manifest.role == role:
            output[...] = np.nan if fault == "nan" else crash(model, output)

    verifier, backend = faulty
    transaction = verifier.transaction(holder)
    for item in frames(4):
        transaction.push(item)
    with backend.failing(broken):
        decision = transaction.push(frame()).decision
    assert (decision.outcome, decision.reasons) == ("error", ("device_fault",))
    assert verifier.verify(holder, frames()).accepted


def test_an_exception_in_the_block_is_never_an_accept(toy, holder):
    with pytest.raises(KeyboardInterrupt), toy.transaction(holder) as transaction:
        for item in frames(4):
            transaction.push(item)
        raise KeyboardInterrupt
    assert transaction.decision.outcome == "error"


def test_a_camera_fault_ends_in_error(toy, holder):
    def camera():
        yield from frames(4)
        raise edgefr.CameraError("unplugged")

    decision = toy.verify(holder, camera())
    assert (decision.outcome, decision.error) == ("error", "unplugged")


def test_verify_refuses_a_still(toy, holder, tmp_path):
    (tmp_path / "no extension").write_bytes(cv2.imencode(".png", frame())[1])
    for still in (frame(), tmp_path / "no extension", (tmp_path / "no extension").read_bytes()):
        with pytest.raises(edgefr.InputError, match="compare or pad"):
            toy.verify(holder, still)


@pytest.mark.parametrize(
    "options", [{"deadline": 0}, {"deadline": np.nan}, {"explain": "yes"}, {"band": 0}, {"norm": 2}]
)
def test_bad_options(toy, holder, options):
    with pytest.raises(edgefr.InputError, match="expected"):
        toy.transaction(holder, **options)


def test_an_uncalibrated_model_scores_but_does_not_decide(toy_pack, tmp_path):
    toys.write_model(tmp_path / "other", "embedder", toys.embedder(seed=1))
    verifier = edgefr.Verifier("cpu", pack=toy_pack, embedder=tmp_path / "other")
    result = verifier.compare(frame(), frame(seed=1))
    assert (result.match, result.threshold, result.pack) == (None, None, "toy, embedder other")
    with pytest.raises(edgefr.ModelError, match="calibrated"):
        verifier.verify(frame(), frames())


def test_eight_threads_get_the_serial_results(toy, holder):
    def work(person):
        picture = frame(person)
        explanation = toy.explain(holder, picture, band=4 + person % 3)
        return toy.analyze(picture), toy.compare(holder, picture), explanation

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(24))) == [work(person) for person in range(24)]


@pytest.mark.parametrize(("centres", "reasons"), [([(320, 240)], ("frozen_camera",)), ([], ("no_face",))])
def test_a_ticking_clock_does_not_bring_a_frozen_face_to_life(toy, holder, centres, reasons):
    still = frame(centres=centres)
    ticking = [cv2.putText(still.copy(), f"12:00:{tick:02}", (9, 30), 0, 1, (255, 255, 255), 2) for tick in range(20)]
    assert toy.verify(holder, ticking).reasons == reasons
    transaction = toy.transaction(holder)
    steps = [transaction.push(item, tick / 4) for tick, item in enumerate(ticking)]
    assert (steps[7].decision, steps[8].decision is not None) == (None, bool(centres))


def test_a_short_frozen_clip_is_not_accepted_while_its_encoder_settles(toy, holder):
    ticking = [cv2.putText(frame(seed=3), f"12:00:{tick:02}", (9, 30), 0, 1, (255, 255, 255), 2) for tick in range(9)]
    assert toy.verify(holder, frames(2) + ticking).reasons == ("frozen_camera",)


def test_a_poor_frame_counts_for_nothing_however_suspect(toy, holder):
    blurred = [cv2.GaussianBlur(item, (0, 0), 6) for item in frames(4, attack=True)]
    decision = toy.verify(holder, blurred + frames(5))
    assert (decision.outcome, decision.frames_used, decision.frames_seen) == ("accept", 5, 9)


def test_a_passer_by_is_forgotten(toy, holder):
    transaction = toy.transaction(holder, deadline=600)
    script = [(frame(2), 0), (frame(centres=[]), 0.1), (frame(centres=[], seed=1), 120)]
    script += [(item, 120.1 + number / 30) for number, item in enumerate(frames(5))]
    decision = [transaction.push(*item) for item in script][-1].decision
    assert (decision.outcome, decision.frames_used, decision.people) == ("accept", 5, ())


def test_a_still_face_outside_the_zone_is_no_frozen_camera(toy, holder):
    still, transaction = frame(centres=[(85, 240)]), toy.transaction(holder)
    for tick in range(20):
        transaction.push(cv2.putText(still.copy(), f"12:00:{tick:02}", (9, 30), 0, 1, (255, 255, 255), 2), tick / 4)
    assert transaction.finish().reasons == ("outside_zone",)


def test_a_second_face_that_is_missed_or_comes_late_stops_an_accept(toy, holder):
    alone, together = frames(60, centres=[(160, 240)]), frames(60, centres=[(160, 240), (480, 240)])
    flickering = [(together if number % 6 else alone)[number] for number in range(60)]
    for clip in (flickering, alone[:4] + together[4:19]):
        decision = toy.verify(holder, clip)
        assert (decision.outcome, decision.reasons) == ("retry", ("second_face",))
