"""The pack in the wheel, and the first run with no network."""

import socket
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
import requests

import edgefr
from edgefr.media.images import load_image
from edgefr.models.pack import load_pack
from edgefr.models.store import locate, within_reach
from edgefr.tools.demo import HOLDER, STRANGER, simulated_camera


@pytest.fixture
def offline(monkeypatch, tmp_path):
    def refuse(*given, **named):
        raise requests.ConnectionError

    monkeypatch.setattr(requests.Session, "send", refuse)
    monkeypatch.setenv("EDGEFR_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def test_it_is_whole_and_small():
    assert sum(locate(model).stat().st_size for model in load_pack("embedded").models) <= 12e6


def test_only_the_demo_changes_over_and_it_says_so(cli, offline, tmp_path):
    status, out, err = cli("demo", "--json")
    assert (status, out["pack"], err.count("\n")) == (0, "embedded", 1) and "embedded pack" in err
    assert [item["outcome"] for item in out["decisions"]] == ["accept", "refer", "reject"]
    assert out["decisions"][1]["explanation"]["bands"] and (tmp_path / out["plot"]).is_file()
    for words in (["compare", HOLDER, HOLDER], ["demo", "--pack", "standard"]):
        status, _, err = cli(*words)
        assert status == 2 and "--pack embedded" in err


def test_the_demo_takes_the_standard_pack_where_it_is(cli, offline, models, backbone):
    _, out, err = cli("demo", "--models", models, "--json")
    assert (out["pack"], err, [item["outcome"] for item in out["decisions"]]) == (
        "standard",
        "",
        ["accept", "refer", "reject"],
    )


def test_a_network_that_never_answers_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *given: (over.wait(), [])[1])
    over = threading.Event()
    assert not within_reach(load_pack().models, seconds=0.1)
    over.set()


@pytest.mark.parametrize("pack", ["embedded", "standard"])
def test_the_main_job(request, pack, clip):
    verifier = request.getfixturevalue(pack)
    assert verifier.verify(HOLDER, clip).accepted
    decision = verifier.verify(HOLDER, simulated_camera(STRANGER))
    assert (decision.outcome, decision.explanation.kind) == ("reject", "match")


@pytest.mark.parametrize(
    ("spoil", "prompt"),
    [
        (lambda frame: cv2.GaussianBlur(frame, (0, 0), 3.5), edgefr.Prompt.HOLD_STILL),
        (lambda frame: frame // 9, edgefr.Prompt.MORE_LIGHT),
        (lambda frame: cv2.resize(frame, None, fx=0.3, fy=0.3), edgefr.Prompt.MOVE_CLOSER),
    ],
)
def test_a_poor_live_face_gets_a_prompt_and_is_no_attack(shipped, clip, spoil, prompt):
    steps = []
    decision = shipped.verify(HOLDER, map(spoil, clip[:14]), on_step=steps.append)
    assert (decision.outcome, steps[0].prompt) == ("retry", prompt)


def test_pictures_with_no_face(shipped):
    random, photo = np.random.default_rng(0), load_image(HOLDER)
    pictures = [np.full((480, 640, 3), level, np.uint8) for level in (0, 128, 255)]
    pictures += [cv2.resize(random.integers(0, 256, (side, side, 3), np.uint8), (700, 700)) for side in (9, 60, 700)]
    for picture in (*pictures, photo[230:], photo[:, 320:], photo[:, :140], load_image(STRANGER)[380:]):
        assert shipped.analyze(picture).face is None
        with pytest.raises(edgefr.NoFaceError):
            shipped.compare(picture, picture)


def test_a_stored_pack_keeps_the_pad_weights_that_it_was_calibrated_for(clip):
    verifier = edgefr.Verifier("cpu", pack=Path(__file__).parent / "fixtures" / "pack-1-embedded")
    assert verifier.pack.pad[0].manifest.sha256 != load_pack("embedded").pad[0].manifest.sha256
    assert verifier.pack.attack_threshold == pytest.approx(0.2227, abs=1e-4) and verifier.verify(HOLDER, clip).accepted
