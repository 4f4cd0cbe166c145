"""Poor references are refused and poor frames get a prompt, with each shipped pack."""

import itertools
import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import toys
from edgefr import Prompt
from edgefr.core.errors import PoorPictureError
from edgefr.engine.collapse import read_directions
from edgefr.engine.quality import REFERENCE_CAUSES
from edgefr.media.images import load_image
from edgefr.media.sources import read_frames
from edgefr.tools.demo import HOLDER, STRANGER

# The benchmarks are not installed with the package.
degradations = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "bench" / "degradations.py")))
BLUE_MASK = (0.3, (225, 195, 150), 0.08)


def degraded(verifier, picture, degrade, strength):
    return degrade(picture, verifier.pipeline.locate(picture), strength)


def tinted(frame, gains):
    return (cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)[..., None] * np.array(gains)).clip(0, 255).astype(np.uint8)


def rolled(frame, degrees, centre):
    turn = cv2.getRotationMatrix2D(centre, degrees, 1)
    return cv2.warpAffine(frame, turn, frame.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def first_frames(path, count):
    return [frame.data for frame, _ in itertools.islice(read_frames(path), count)]


@pytest.mark.parametrize(
    ("degrade", "strength", "problem"),
    [
        (degradations.defocus, 0.045, "blurred"),
        (degradations.motion, (0.2, 0), "blurred"),
        (degradations.motion, (0.2, 45), "blurred"),
        (degradations.exposure, 3.2, "overexposed"),
        (degradations.exposure, 0.12, "dark"),
        (degradations.haze, 0.14, "washed_out"),
        (degradations.shrink, 22, "too_small"),
        (degradations.pixelate, 20, "pixelated"),
        (degradations.photocopy, (0.8, 255), "photocopied"),
        (degradations.sunglasses, (0.7, 1), "covered"),
        (degradations.mask, BLUE_MASK, "covered"),
    ],
)
def test_a_poor_reference_is_refused_with_its_cause(shipped, clip, degrade, strength, problem):
    poor = degraded(shipped, load_image(STRANGER), degrade, strength)
    for call in (
        shipped.enroll,
        lambda photo: shipped.compare(HOLDER, photo),
        lambda photo: shipped.verify(photo, clip),
    ):
        with pytest.raises(PoorPictureError, match=REFERENCE_CAUSES[problem]) as refusal:
            call(poor)
        assert refusal.value.problems[0] == problem


def test_a_poor_crop_is_refused_however_it_comes_and_is_still_explained(shipped):
    good = shipped.enroll(HOLDER)
    crop = cv2.GaussianBlur(good.crop, (0, 0), 4)
    saved = replace(good, crop=crop, embedding=shipped.pipeline.embed([crop])[0, 0]).to_bytes()
    for face in (crop, saved):
        with pytest.raises(PoorPictureError, match="blurred"):
            shipped.enroll(face, aligned=True)
    assert shipped.explain(good, crop, band=40, aligned=True).score < 1


def test_a_reference_with_no_picture_is_judged_by_its_embedding(shipped):
    good = shipped.enroll(HOLDER)
    direction = read_directions()[good.embedder][0]
    collapsed = np.float32(direction.weights / np.linalg.norm(direction.weights))
    assert shipped.enroll(replace(good, crop=None)).embedding is good.embedding
    with pytest.raises(PoorPictureError, match=REFERENCE_CAUSES[direction.problem]):
        shipped.enroll(replace(good, crop=None, embedding=collapsed))


def test_a_grey_photo_enrols(shipped):
    assert shipped.compare(HOLDER, cv2.cvtColor(load_image(HOLDER), cv2.COLOR_BGR2GRAY)).match


def test_good_portraits_enrol(shipped, data):
    photos = [*data.glob("london/*_smiling.jpg"), *data.glob("clips/*.jpg"), *data.glob("dg2/*_fields.dat")]
    assert len([shipped.enroll(photo) for photo in photos]) == 55


@pytest.mark.parametrize(
    ("degrade", "strength", "problem", "prompt"),
    [
        (degradations.exposure, 1.6, "overexposed", Prompt.LESS_LIGHT),
        (degradations.sunglasses, (0.7, 1), "covered", Prompt.UNCOVER_FACE),
    ],
)
def test_a_poor_frame_gets_a_prompt(shipped, clip, degrade, strength, problem, prompt):
    steps = []
    frames = (degraded(shipped, frame, degrade, strength) for frame in clip[:4])
    decision = shipped.verify(HOLDER, frames, on_step=steps.append)
    assert (decision.outcome, decision.reasons[0], steps[0].prompt) == ("retry", problem, prompt)


def test_a_masked_frame_gets_a_prompt(toy):
    decision = toy.verify(toys.frame(), map(toys.masked, toys.frames(5)))
    assert (decision.outcome, decision.reasons) == ("retry", ("covered",))


@pytest.mark.parametrize("gains", [(1, 1, 1), (0.7, 1, 1.3), (1.1, 0.8, 1.1), (0.3, 1, 0.3)])
def test_a_monochrome_camera_is_no_accept_and_no_attack(shipped, clip, gains):
    frames = [tinted(frame, gains) for frame in clip[:4]]
    for frame in frames:
        cv2.putText(frame, "12:00:00", (10, 40), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 255), 2)
    decision = shipped.verify(HOLDER, frames)
    assert (decision.outcome, decision.reasons[0], decision.attack_score) == ("retry", "pad_needs_colour", None)
    with pytest.raises(PoorPictureError, match="PAD needs colour"):
        shipped.pad(frames)


def test_a_grey_print_before_a_colour_camera_is_left_to_pad(shipped, clip):
    frame = clip[0].copy()
    left, top, width, height = np.int_(shipped.analyze(frame).face.box)
    sheet = np.s_[: top + height * 3 // 2, left - width // 2 : left + width * 3 // 2]
    frame[sheet] = tinted(frame[sheet], (1, 1, 1))
    analysis = shipped.analyze(frame)
    assert np.ptp(analysis.crop, axis=2).max() == 0 and not analysis.quality.problems


@pytest.mark.parametrize("zoom", [1.15, 1.3])
def test_pad_never_judges_a_tight_crop(shipped, clip, zoom):
    face, steps = shipped.analyze(clip[0]).face, []
    size = (round(face.box[2] * zoom), round(face.box[3] * zoom))
    frames = [cv2.getRectSubPix(frame, size, face.centre) for frame in clip[:4]]
    decision = shipped.verify(HOLDER, frames, on_step=steps.append)
    assert (decision.outcome, decision.reasons[0], steps[0].prompt) == ("retry", "too_close", Prompt.STEP_BACK)
    with pytest.raises(PoorPictureError, match="surroundings"):
        shipped.pad(frames[0])


@pytest.mark.parametrize("degrees", [-90, -45, -30, 20, 35, 60, 90, 135, 180])
def test_a_tilted_holder_gets_a_match_or_a_prompt(shipped, clip, degrees):
    frames = [np.pad(frame, ((120, 0), (0, 0), (0, 0)), mode="edge") for frame in clip[:5]]
    centre = shipped.analyze(frames[0]).face.centre
    decision = shipped.verify(HOLDER, (rolled(frame, degrees, centre) for frame in frames), explain="never")
    assert decision.outcome == "retry" or decision.match_score >= decision.match_threshold
    assert "change_of_person" not in decision.reasons


@pytest.mark.parametrize("degrees", [-35, 25, 45, 90])
def test_a_tilted_holder_before_a_webcam_is_never_another_person(real, data, degrees):
    frames = first_frames(data / "clips" / "0004_live.avi", 5)
    centre = real.analyze(frames[0]).face.centre
    turned = (rolled(frame, degrees, centre) for frame in frames)
    assert real.verify(data / "clips" / "0004_reference.jpg", turned, explain="never").outcome in ("accept", "retry")


@pytest.mark.parametrize("start", [0.05, 6])
@pytest.mark.parametrize("subject", ["0004", "0006"])
def test_settling_exposure_is_no_change_of_person(shipped, data, subject, start):
    gains = [*np.geomspace(start, 1, 12), *[1] * 8]
    frames = first_frames(data / "clips" / f"{subject}_live.avi", 11)[3:]
    settling = (cv2.convertScaleAbs(frame, alpha=gain) for frame, gain in zip(itertools.cycle(frames), gains))
    assert shipped.verify(data / "clips" / f"{subject}_reference.jpg", settling, explain="never").reasons == ()
