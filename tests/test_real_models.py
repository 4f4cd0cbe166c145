"""The standard pack on real faces."""

import cv2
import numpy as np
import pytest

import edgefr
from edgefr.demo import HOLDER, STRANGER
from edgefr.images import load_image
from edgefr.sources import read_frames


@pytest.fixture(scope="module")
def clips(data):
    names = ("0004_live", "0004_print", "0006_live", "0006_print")
    return {name: [frame for frame, _ in read_frames(data / "clips" / f"{name}.avi")] for name in names}


@pytest.fixture(scope="module")
def holder(real, data):
    return real.enroll(data / "clips" / "0004_reference.jpg")


@pytest.mark.parametrize(
    ("reference", "clip", "outcome", "kind"),
    [
        ("0004", "0004_live.avi", "accept", None),
        ("0004", "0004_print.avi", "refer", "attack"),
        ("0004", "0006_live.avi", "reject", "match"),
        ("0006", "0006_live.avi", "accept", None),
        ("0006", "0006_print.avi", "refer", "attack"),
        ("0006", "grid_bbaf2n.mpg", "reject", "match"),
    ],
)
def test_the_main_job(real, data, reference, clip, outcome, kind):
    decision = real.verify(data / "clips" / f"{reference}_reference.jpg", data / "clips" / clip)
    assert (decision.outcome, decision.explanation and decision.explanation.kind) == (outcome, kind)


def test_no_mix_of_a_print_and_a_live_stranger_is_accepted(real, holder, clips):
    random, pool = np.random.default_rng(0), clips["0004_print"] + clips["0006_live"]
    mixes = [pool[:count] + pool[30:] for count in range(8)] + [pool[30 : 30 + count] + pool[:30] for count in range(8)]
    mixes += [[pool[index] for index in random.permutation(60)[: random.integers(3, 30)]] for _ in range(30)]
    mixes.append(
        [np.hstack([left[:, 120:520], right[:, 120:520]]) for left, right in zip(pool, pool[30:], strict=False)]
    )
    assert {real.verify(holder, mix, explain="never").outcome for mix in mixes} <= {"refer", "reject", "retry"}


def test_the_holder_beside_another_face_is_not_accepted(real, holder, clips):
    pairs = zip(clips["0004_live"], clips["0006_live"], strict=True)
    assert not real.verify(holder, [np.hstack(pair) for pair in pairs], explain="never").accepted


def test_webcam_frames_pass_the_quality_limits(real, clips):
    assert not any(real.analyze(frame).quality.problems for frames in clips.values() for frame in frames[::3])


@pytest.mark.parametrize(
    ("spoil", "prompt"),
    [
        (lambda frame: cv2.GaussianBlur(frame, (0, 0), 5), edgefr.Prompt.HOLD_STILL),
        (lambda frame: cv2.blur(frame, (25, 1)), edgefr.Prompt.HOLD_STILL),
        (lambda frame: frame // 12, edgefr.Prompt.MORE_LIGHT),
        (lambda frame: cv2.resize(frame, None, fx=0.2, fy=0.2), edgefr.Prompt.MOVE_CLOSER),
    ],
)
def test_a_poor_live_face_gets_a_prompt_and_is_no_attack(real, holder, clips, spoil, prompt):
    steps = []
    decision = real.verify(holder, map(spoil, clips["0004_live"][:14]), on_step=steps.append)
    assert (decision.outcome, steps[0].prompt) == ("retry", prompt)


def test_photos_at_any_framing(real):
    reference, photo = real.enroll(HOLDER), load_image(HOLDER)
    tight = photo[70:175, 175:275]
    distant = np.pad(photo, ((1500, 400), (200, 2500), (0, 0)), constant_values=200)
    for picture in (reference.crop, tight, cv2.resize(tight, (6000, 6300), interpolation=cv2.INTER_CUBIC), distant):
        assert real.compare(reference, picture).score > 0.8


def test_a_passports_ghost_portrait_is_not_the_main_one(real):
    page = np.full((700, 1000, 3), 225, np.uint8)
    page[150:550, 30:370] = cv2.resize(load_image(HOLDER)[20:240, 130:320], (340, 400))
    page[250:470, 420:610] = cv2.resize(load_image(STRANGER)[20:460, 70:450], (190, 220))
    assert real.compare(page, HOLDER).score > 0.8


def test_a_photo_of_two_people_side_by_side_is_refused(real):
    with pytest.raises(edgefr.InputError, match="several faces"):
        real.enroll(np.hstack([load_image(HOLDER)] * 2))


def test_blank_and_noise_have_no_face(real):
    random = np.random.default_rng(0)
    for picture in (np.zeros((480, 640, 3), np.uint8), random.integers(0, 256, (700, 700, 3), np.uint8)):
        with pytest.raises(edgefr.NoFaceError):
            real.compare(picture, picture)


def test_demo(cli, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = cli("demo", "--models", models, "--json")
    assert (status, [item["outcome"] for item in out["decisions"]]) == (0, ["accept", "reject"])
    assert "simulated" in out["note"] and (tmp_path / out["plot"]).is_file()


@pytest.mark.parametrize("backend", ["onnxruntime", "numpy"])
def test_lmfd_edge_on_subjects_that_it_has_not_seen(models, holder, clips, backend):
    verifier = edgefr.Verifier("cpu", backend=backend, models=models, pad="lmfd-edge")
    assert verifier.pack.pad[0].folders[0].joinpath("model.onnx").stat().st_size <= 5e6
    assert verifier.verify(holder, clips["0004_live"]).accepted
    decision = verifier.verify(holder, clips["0004_print"])
    assert decision.reasons == ("suspected_attack",) and np.mean(decision.explanation.pixel_map) > 0.5
