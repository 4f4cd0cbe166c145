"""Settings: one value, one file, refused by name, and recorded with each decision."""

import json
import pickle

import cv2
import numpy as np
import pytest

import edgefr
from edgefr.engine.views import frame_view
from edgefr.media.frames import Window
from toys import frame, frames


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "gate.toml").write_bytes(text.encode(encoding))
        return tmp_path / "gate.toml"

    return save


def test_an_empty_file_and_the_printed_one_give_the_defaults(cli, saved):
    status, text, _ = cli("settings")
    assert status == 0 and edgefr.Settings.load(saved(text)) == edgefr.Settings.load(saved("")) == edgefr.Settings()
    assert all("  # " in line for line in text.splitlines() if " = " in line)
    examples = edgefr.Settings.load(saved(text.replace("\n# size", "\nsize").replace("\n# match_", "\nmatch_")))
    assert (examples.camera.size, examples.decision.match_threshold) == ((1280, 720), 0.45)


def test_a_file_from_windows_is_read(saved):
    assert edgefr.Settings.load(saved("[zone]\r\nmin_face = 0\r\n", "utf-8-sig")).zone.min_face == 0
    with pytest.raises(edgefr.InputError, match="UTF-8"):
        edgefr.Settings.load(saved("[zone]", "utf-16"))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("[zones]", "zones"),
        ("min_face = 0.1", "min_face"),
        ("zone = 3", "zone"),
        ("[zone]\nminface = 0.1", "zone.minface"),
        ("[zone]\nmin_face = 20", "zone.min_face"),
        ("[zone]\nmin_face = nan", "zone.min_face"),
        ("[zone]\nmin_face = 0,2", "line 2"),
        ("[zone]\nbox = [0.9, 0, 0.1, 1]", "zone.box"),
        ("[zone]\nbox = [0, 1]", "zone.box"),
        ("[camera]\nrotate = 45", "camera.rotate"),
        ("[camera]\nformat = 'grey'", "camera.format"),
        ("[quality]\nmin_width = -1", "quality.min_width"),
        ("[decision]\nmatch_threshold = 45", "decision.match_threshold"),
        ("[decision]\npassing_frames = 0", "decision.passing_frames"),
        ("[decision]\nearliest_accept = 2", "earliest_accept"),
        ("[page]\ncolour = 'red;'", "page.colour"),
        ("lanes = 3", "lanes"),
        ("[lanes]\nnorth = 3", "lanes.north"),
        ("[lanes.'a b']", "a b"),
        ("[lanes.north]\nsource = 0", "lanes.north.source"),
        ("[lanes.north.lanes.south]", "lanes.north.lanes"),
        ("[lanes.north.zone]\nmin_face = 20", "lanes.north.zone.min_face"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(cli, saved, text, name):
    status, _, err = cli("models", "list", "--settings", saved(text))
    assert status == 2 and name in err and "gate.toml" in err and err.count("\n") == 1


def test_settings_are_checked_and_frozen_values():
    settings = edgefr.Settings(zone={"box": [0, 0, 1, 1]})
    assert pickle.loads(pickle.dumps(settings)) == settings != edgefr.Settings() and hash(settings)
    with pytest.raises(AttributeError):
        settings.zone.min_face = 0
    with pytest.raises(edgefr.InputError, match="min_face"):
        edgefr.Settings(zone=type(settings.zone)(min_face=7))


@pytest.mark.parametrize(
    ("sections", "outcome", "frames_used"),
    [
        ({}, "accept", 5),
        ({"decision": {"earliest_accept": 8}}, "accept", 8),
        ({"decision": {"attack_threshold": 0.001}}, "refer", 12),
        ({"quality": {"min_brightness": 200}}, "retry", 0),
        ({"zone": {"box": [0, 0, 0.3, 1]}}, "retry", 0),
    ],
)
def test_they_govern_a_transaction(toy_pack, sections, outcome, frames_used):
    decision = edgefr.Verifier("cpu", pack=toy_pack, settings=edgefr.Settings(**sections)).verify(frame(), frames())
    assert (decision.outcome, decision.frames_used) == (outcome, frames_used)


def test_a_camera_on_its_side_is_turned_and_the_log_says_so(cli, saved, toy_pack, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    cv2.imwrite(str(photo := tmp_path / "photo.png"), frame())
    for number, picture in enumerate(frames(5)):
        cv2.imwrite(str(folder / f"{number}.bmp"), np.rot90(picture))
    settings = saved('[camera]\nrotate = 90\nsource = "rtsp://gate:s3cr3t@camera.invalid/feed"')
    words = ["verify", photo, folder, "--pack", toy_pack]
    assert (cli(*words)[0], cli(*words, "--settings", settings, "--log", tmp_path / "log")[0]) == (1, 0)
    (entry,) = cli("audit", "list", tmp_path / "log", "--json")[1]["decisions"]
    assert (entry["settings"]["camera"]["rotate"], entry["settings"]["zone"]["min_face"]) == (90, 0.2)
    assert cli("--version")[1] == f"edgefr {entry['version']}\n" and "s3cr3t" not in json.dumps(entry)


@pytest.mark.parametrize(("min_face", "size"), [(0.2, (320, 192)), (0.08, (640, 384)), (0, (960, 544))])
def test_the_detector_grows_where_small_faces_are_allowed(min_face, size):
    picture, settings = edgefr.Frame(np.zeros((1080, 1920, 3), np.uint8)), edgefr.Settings(zone={"min_face": min_face})
    assert frame_view(picture, Window(0, 0, 1920, 1080), settings).size == size
