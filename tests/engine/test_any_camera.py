"""The same verdicts under other light, channel orders, black bars and rolls."""

import csv
import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgefr
import toys
from edgefr.engine.stages import cut_out
from edgefr.media.images import load_image
from edgefr.media.sources import read_video
from edgefr.models.pack import load_pack
from edgefr.tools.demo import HOLDER, STRANGER

# Gains for blue, green and red, against a camera that is set for daylight.
CASTS = {
    "2700 K": (0.42, 0.72, 1.1),
    "3500 K": (0.8, 1, 1.2),
    "daylight": (1, 1, 1),
    "7500 K": (1.12, 1, 0.9),
    "green": (0.85, 1.1, 0.85),
    "pink": (1.05, 0.85, 1.1),
}
gains = st.tuples(*[st.floats(0.55, 1)] * 3)


def lit(picture, cast, swapped=False):
    return cv2.multiply(picture, (*cast, 0))[..., :: -1 if swapped else 1]


def clip_of(data, name):
    return [picture for picture, _ in itertools.islice(read_video(data / "clips" / f"{name}.avi"), 12)]


@settings(max_examples=25)
@given(gains)
def test_a_balanced_crop_does_not_depend_on_the_colour_of_the_light(cast):
    picture, spec = load_image(HOLDER) // 2, load_pack(pad="minifasnet").pad[0].manifest.input
    plain, tinted = (cut_out(item, (170, 70, 100, 120), spec).astype(float) for item in (picture, lit(picture, cast)))
    assert np.abs(tinted * plain.mean() / tinted.mean() - plain).mean() < 1


def test_the_more_suspect_channel_order_decides(toy, toy_pack, tmp_path):
    crop, spec = {"rule": "context", "size": 80, "scale": 2.7}, {"tensor": "x", "colour": "bgr", "either_order": True}
    spec |= {"mean": [127.5] * 3, "std": [127.5] * 3, "crop": crop}
    toys.write_model(tmp_path, "pad", toys.pad(), width=1, threshold=0.5, input=spec)
    careful = edgefr.Verifier("cpu", pack=toy_pack, pad=tmp_path)
    prints, live = ([picture[..., ::-1] for picture in toys.frames(attack=attack)] for attack in (True, False))
    assert toy.verify(prints[0], prints).accepted  # the toy PAD looks only for red
    for count in (3, 15):
        decision = careful.verify(prints[0], prints[:count])
        assert decision.reasons == ("suspected_attack",) and decision.explanation.score > 0.5
    assert careful.pad(prints[0]).attack and careful.verify(live[0], live).accepted


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("cast", CASTS)
def test_no_light_or_channel_order_lets_a_print_in_or_keeps_the_holder_out(real, data, cast, swapped):
    reference = real.enroll(data / "clips" / "0004_reference.jpg")
    for name, outcome in (("0004_print", "refer"), ("0004_live", "accept")):
        frames = [lit(picture, CASTS[cast], swapped) for picture in clip_of(data, name)]
        assert real.verify(reference, frames, explain="never").outcome == outcome


@settings(max_examples=30)
@given(gains, st.booleans(), st.integers(0, 598))
def test_no_print_frame_that_is_caught_escapes_under_another_light(real, data, cast, swapped, number):
    with (data / "nuaa" / "frames.csv").open() as file:
        name = [row["image_path"] for row in csv.DictReader(file) if row["label"] == "attack"][number]
    picture = load_image(data / "nuaa" / name)
    assert real.pad(lit(picture, cast, swapped)).attack or real.pad(picture).attack_score < 0.7


@pytest.mark.parametrize("bars", [((0, 0), (320, 320)), ((120, 120), (0, 0))])
def test_black_bars_change_no_score(real, data, bars):
    picture = clip_of(data, "0004_live")[0]
    plain, barred = real.analyze(picture), real.analyze(np.pad(picture, (*bars, (0, 0))))
    assert barred.attack_score == pytest.approx(plain.attack_score, abs=0.05) and not barred.quality.problems
    assert not (barred.pad_crops[1].max(axis=2) == 0).all(axis=0).any()


@pytest.mark.parametrize("roll", [20, -35, 45, -60, 110, 135, -160])
def test_a_photo_gets_its_score_at_any_roll(shipped, roll):
    for path in (HOLDER, STRANGER):
        photo = np.pad(load_image(path), ((100, 100), (100, 100), (0, 0)), mode="edge")
        turn = cv2.getRotationMatrix2D((photo.shape[1] / 2, len(photo) / 2), roll, 1)
        assert shipped.explain(photo, cv2.warpAffine(photo, turn, photo.shape[1::-1]), band=200).score > 0.9
