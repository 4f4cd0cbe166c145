"""The simulated frames that PAD is trained on."""

import cv2
import numpy as np
import pytest

import edgefr
from edgefr.engine.stages import cut_out
from edgefr.media.images import load_image
from edgefr.tools.demo import HOLDER

pytest.importorskip("torch")

from edgefr_export.networks.lmfd import PRESETS
from edgefr_export.pad.faces import Sample
from edgefr_export.pad.lens import Scene, through_wide_lens
from edgefr_export.pad.looks import add_headwear, darken_skin
from edgefr_export.pad.recapture import recapture
from edgefr_export.pad.rooms import find_panoramas, room, with_frame_around
from edgefr_export.pad.simulation import Simulation
from edgefr_export.pad.staging import cut_from_backdrop, place_face, stage
from edgefr_export.pad.task import PadTask, Pool, augmented, map_labels

BOX = (170.0, 130.0, 160.0, 210.0)


@pytest.fixture(scope="module")
def portrait(tmp_path_factory):
    """A green head and white shoulders on a grey backdrop."""
    picture = np.full((500, 500, 3), 210, np.uint8)
    cv2.ellipse(picture, (250, 500), (220, 110), 0, 0, 360, (250, 250, 250), -1)
    cv2.rectangle(picture, (210, 300), (290, 420), (20, 170, 40), -1)
    cv2.ellipse(picture, (250, 235), (80, 105), 0, 0, 360, (20, 170, 40), -1)
    cv2.imwrite(str(path := tmp_path_factory.mktemp("portrait") / "portrait.png"), picture)
    return Sample(path, BOX, False)


def test_only_a_plain_backdrop_is_cut_away(portrait):
    opacity = cv2.resize(cut_from_backdrop(portrait.load()).layers[..., 3], (500, 500))
    assert min(opacity[235, 250], opacity[470, 120]) > 0.99
    assert max(opacity[40, 250], opacity[235, 60]) < 0.01
    assert cut_from_backdrop((load_image(HOLDER), np.array(BOX))) is None


@pytest.mark.parametrize("seed", range(8))
def test_a_staged_face_is_in_its_box_and_the_room_around_it(portrait, seed):
    red = np.full((288, 384, 3), (120, 120, 200), np.float32)
    random = np.random.default_rng(seed)
    box = place_face((384, 288), 70, 1.3, random)
    frame = stage(cut_from_backdrop(portrait.load()), red, box, random, True)
    x, y = (box[:2] + box[2:] / 2).astype(int)
    assert frame[y, x].argmax() == 1
    assert frame[0, 0 if x > 192 else -1].tolist() == [120, 120, 200]


@pytest.mark.parametrize("attack", [False, True])
def test_frames_are_seeded_and_hold_their_face(portrait, tmp_path, attack):
    cv2.imwrite(str(tmp_path / "room.hdr"), np.random.default_rng(0).random((32, 64, 3), np.float32))
    simulation = Simulation([portrait], [portrait], find_panoramas([tmp_path]))
    for seed in range(25):
        frame, box, carrier = simulation.frame(attack, np.random.default_rng(seed))
        x, y = (box[:2] + box[2:] / 2).astype(int)
        assert (carrier.shape, carrier.any(), carrier[y, x] > 0.9) == (frame.shape[:2], attack, attack)
        assert frame.dtype == np.uint8
        assert (box[:2] > -1).all() and (box[:2] + box[2:] < np.add(frame.shape[1::-1], 1)).all()
    assert np.array_equal(frame, simulation.frame(attack, np.random.default_rng(seed))[0])


@pytest.mark.parametrize("seed", range(12))
def test_a_wide_lens_moves_the_box_and_the_carrier_with_the_picture(seed):
    picture, carrier = np.full((288, 384, 3), 60, np.uint8), np.zeros((288, 384), np.float32)
    picture[60:160, 220:300], carrier[60:160, 220:300] = 255, 1
    bent = through_wide_lens(Scene(picture, np.array([220.0, 60, 80, 100]), carrier), np.random.default_rng(seed))
    face = bent.picture[..., 0] > 157
    assert np.allclose(cv2.boundingRect(face.astype(np.uint8)), bent.box, atol=8)
    assert (face != (bent.carrier > 0.5)).mean() < 0.005


@pytest.mark.parametrize("attack", [False, True])
def test_both_classes_are_seen_through_a_black_rim(portrait, monkeypatch, attack):
    monkeypatch.setattr("edgefr_export.pad.simulation.through_webcam", lambda picture, _: picture)
    frames = (Simulation([portrait]).frame(attack, np.random.default_rng(seed)).picture for seed in range(60))
    assert 2 <= sum(not frame[[0, 0, -1, -1], [0, -1, 0, -1]].any() for frame in frames) <= 20


def test_darkened_skin_covers_the_dark_tones_and_stays_brown():
    pale = np.full((100, 100, 3), (150, 170, 220), np.float32)
    tones = np.array(
        [darken_skin(pale, np.array([10, 10, 80, 80]), np.random.default_rng(n))[50, 50] for n in range(40)]
    )
    assert tones[:, 2].min() < 70 and 130 < tones[:, 2].max() < 160
    assert (np.diff(tones) > 0).all()


@pytest.mark.parametrize("seed", range(10))
def test_headwear_adds_to_the_outline_and_leaves_the_face_free(portrait, seed):
    person = cut_from_backdrop(portrait.load())
    picture = person.layers[..., :4].copy()
    add_headwear(picture, person.box, np.random.default_rng(seed))
    x, y = (person.box[:2] + person.box[2:] * [0.5, 0.7]).astype(int)
    assert (picture[..., 3] - person.layers[..., 3]).sum() > 200
    assert np.allclose(picture[y, x], person.layers[y, x, :4], atol=1)


@pytest.mark.parametrize("seed", range(5))
def test_a_doorway_stands_behind_the_face(seed):
    wall, box = np.full((600, 600, 3), 400, np.float32), np.array([270.0, 270, 60, 80])
    changed = np.abs(with_frame_around(wall, box, (), np.random.default_rng(seed)) - wall).max(2) > 1
    assert changed[290:315, 285:315].all()
    assert not changed[:40].any()


def test_the_carrier_is_where_the_shown_picture_is_and_may_fill_the_view(monkeypatch):
    monkeypatch.setattr("edgefr_export.pad.recapture._toned_like", lambda scene, *_: scene)  # the room must stay red
    green, red = np.full((400, 360, 3), (0, 200, 0), np.uint8), np.full((288, 384, 3), (0, 0, 200), np.uint8)
    shares = []
    for seed in range(40):
        picture, _, carrier = recapture((green, np.array([140.0, 140, 80, 100])), red, 70, np.random.default_rng(seed))
        blue, shown, room_behind = cv2.split(picture.astype(np.int16))
        assert carrier[shown > room_behind + 60].mean() > 0.95
        assert carrier[(room_behind > 60) & (shown + blue < 5)].sum() < 0.01 * carrier.size
        shares.append(carrier.mean())
    assert min(shares) < 0.2 and max(shares) > 0.99


def test_some_prints_are_held_before_their_own_colour():
    green, red = np.full((400, 360, 3), (0, 200, 0), np.uint8), np.full((288, 384, 3), (0, 0, 200), np.uint8)
    scenes = (recapture((green, np.array([140.0, 140, 80, 100])), red, 50, np.random.default_rng(n)) for n in range(60))
    rooms = [np.median(scene.picture[scene.carrier == 0], 0).argmax() for scene in scenes if scene.carrier.mean() < 0.5]
    assert 2 <= rooms.count(1) < rooms.count(2)


def test_the_maps_labels_follow_the_crop_through_augmentation():
    spec, box = PRESETS["lmfd-edge"].input, np.array([150.0, 100, 80, 90])
    carrier = np.zeros((288, 384), np.float32)
    carrier[:200, :190] = 1
    crop = cut_out(np.dstack([255 * carrier] * 3), box.tolist(), spec)
    drawn = {"crop": crop, "cells": map_labels(carrier, box, spec)}
    assert drawn["cells"][[0, 0, 13], [0, 13, 0]].tolist() == [[1, 1], [0, 1], [0, 1]]
    samples = [augmented(drawn, np.random.default_rng(seed)) for seed in range(12)]
    for sample in samples:
        bright = cv2.resize(sample["crop"][..., 1], (14, 14), interpolation=cv2.INTER_AREA) > 128
        assert (bright == (sample["cells"][..., 0] > 0.5)).mean() > 0.88
    assert {sample["cells"][1, 1, 0].round() for sample in samples} == {0, 1}  # some were mirrored


def test_of_a_real_attack_only_the_face_is_labelled(portrait):
    pool = Pool([portrait, Sample(portrait.path, BOX, True)])
    task = PadTask(PRESETS["lmfd-edge"].input, pool, pool, {}, 2, 0, simulate=True, listed_share=1)
    live, attack = (task.draw(np.random.default_rng(0), 0, index)["cells"] for index in range(2))
    assert (live == [0, 1]).all()
    assert (attack[6, 7].tolist(), attack[0, 0, 1]) == ([1, 1], 0)


def test_a_missing_or_damaged_panorama_is_named(tmp_path):
    with pytest.raises(edgefr.InputError, match="found none"):
        find_panoramas([tmp_path])
    (tmp_path / "room.hdr").write_text("words")
    with pytest.raises(edgefr.InputError, match=r"room\.hdr as a Radiance panorama"):
        for seed in range(10):
            room((64, 48), find_panoramas([tmp_path]), np.random.default_rng(seed))


def test_training_needs_a_list_or_simulated_faces(export_cli, tmp_path):
    status, _, err = export_cli("train-pad", "--simulate", "-o", tmp_path / "run")
    assert status == 2 and "both --faces and --simulate" in err
