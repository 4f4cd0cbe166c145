import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toys
from edgefr.media.sources import read_frames
from edgefr.tools.evaluate.pad import Scores, error_rates
from edgefr.tools.evaluate.pad_lists import read_presentations
from edgefr.tools.evaluate.rates import Curve, wilson

scores = st.lists(st.integers(0, 10), min_size=1, max_size=20).map(lambda values: np.array(values) / 10)


@given(scores, scores)
def test_auc_is_the_share_of_pairs_in_the_right_order(positives, negatives):
    assert Curve.of(positives, negatives).auc == pytest.approx((np.sign(positives[:, None] - negatives).mean() + 1) / 2)


def test_curve_points():
    curve = Curve.of(np.array([0.3, 0.6, 0.8, 0.9]), np.array([0.1, 0.2, 0.4, 0.7]))
    assert (curve.eer, curve.balanced_threshold()) == (0.25, 0.5)
    assert (curve.at_alarms(0), curve.at_misses(0)) == ((0.8, 0.5), (0.3, 0.5))
    assert Curve.of(np.array([0.5] * 3), np.array([0.5])).eer == 0.5


def test_wilson_matches_published_values():
    assert wilson(0.1, 100) == pytest.approx((0.0552, 0.1744), abs=1e-4)
    assert wilson(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


def test_rates_by_species_and_video_count_frames_with_no_face():
    frames = Scores(
        np.array([0.1, 0.2, np.nan, 0.6, 0.9, 0.2, 0.9, 0.9, 0.8, np.nan]),
        np.array([""] * 4 + ["screen"] * 2 + ["print"] * 4, object),
        np.array([0, 0, 0, 1, 2, 2, 3, 3, 3, 4]),
    )
    rates = error_rates(frames, 0.5)
    assert [rates[name] for name in ("apcer", "bpcer", "acer", "hter")] == pytest.approx([0.5, 0.5, 0.5, 1 / 3])
    assert (rates["species"]["print"]["apcer"], rates["no_face"]) == (0, {"bonafide": 1, "attacks": 1})
    assert rates["intervals"]["bpcer"] == pytest.approx(wilson(0.5, 2))
    assert frames.by_video().values == pytest.approx([0.15, 0.6, 0.55, 2.6 / 3, np.nan], nan_ok=True)


def test_the_command(cli, toy_pack, pad_list, tmp_path):
    status, out, _ = cli("eval", "pad", pad_list, "--pack", toy_pack, "--json", "--plot", tmp_path / "det.png")
    assert (status, out["acer"], out["auc"], out["threshold"], out["by_video"]["attacks"]) == (0, 0, 1, 0.5, 6)
    assert cv2.imread(str(tmp_path / "det.png")).std() > 5
    assert "APCER, print" in cli("eval", "pad", pad_list, "--pack", toy_pack)[1]


def test_the_threshold_never_comes_from_the_test_list(cli, toy_pack, pad_list):
    header, *lines = pad_list.read_text().splitlines()
    for name, part in (("dev.csv", lines[:8]), ("test.csv", lines[8:])):
        pad_list.with_name(name).write_text("\n".join([header, *part]))
    words = ["eval", "pad", pad_list.with_name("test.csv"), "--pack", toy_pack, "--json", "--dev"]
    assert cli(*words, pad_list.with_name("dev.csv"))[1]["threshold_from"] == "the development list"
    status, _, err = cli(*words, pad_list)
    assert status == 2 and "both sides" in err


def test_record_keeps_private_lossless_clips_of_frames_with_a_face(cli, toy_pack, tmp_path):
    video = toys.write_video(tmp_path / "camera.avi", toys.frames(3, centres=[]) + toys.frames(14), fps=5)
    words = ["record", video, "-o", tmp_path / "site", "--pack", toy_pack, "--seconds", 2.3, "--json"]
    status, out, _ = cli(*words, "--label", "bonafide", "--subject", "Zoë 1")
    assert (status, out["frames"]) == (0, 12)
    assert cli(*words, "--label", "attack", "--species", "screen", "--subject", "Zoë 1")[0] == 0
    assert cli(*words, "--label", "attack", "--subject", "../x")[0] == 2
    live, attack = read_presentations(shutil.move(tmp_path / "site", tmp_path / "moved"))
    assert (live.subject, live.attack, attack.species, live.path.stat().st_mode & 0o77) == ("Zoë 1", False, "screen", 0)
    assert len(live.frames()) == 10
    assert np.array_equal(live.frames()[0], list(read_frames(video))[3][0].data)
