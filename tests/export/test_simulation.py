"""The simulated frames that PAD is trained on."""

import cv2
import numpy as np
import pytest

import edgefr
from edgefr.media.images import load_image
from edgefr.tools.demo import HOLDER

pytest.importorskip("torch")

from edgefr_export.pad.faces import Sample
from edgefr_export.pad.rooms import find_panoramas, room
from edgefr_export.pad.simulation import Simulation
from edgefr_export.pad.staging import cut_from_backdrop, stage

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
    frame, box = stage(cut_from_backdrop(portrait.load()), red, 70, np.random.default_rng(seed), True)
    x, y = (box[:2] + box[2:] / 2).astype(int)
    assert frame[y, x].argmax() == 1
    assert frame[0, 0 if x > 192 else -1].tolist() == [120, 120, 200]


@pytest.mark.parametrize("attack", [False, True])
def test_frames_are_seeded_and_hold_their_face(portrait, tmp_path, attack):
    cv2.imwrite(str(tmp_path / "room.hdr"), np.random.default_rng(0).random((32, 64, 3), np.float32))
    simulation = Simulation([portrait], [portrait], find_panoramas([tmp_path]))
    for seed in range(25):
        frame, box = simulation.frame(attack, np.random.default_rng(seed))
        assert frame.dtype == np.uint8
        assert (box[:2] > -1).all() and (box[:2] + box[2:] < np.add(frame.shape[1::-1], 1)).all()
    assert np.array_equal(frame, simulation.frame(attack, np.random.default_rng(seed))[0])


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
