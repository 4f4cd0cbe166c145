import itertools
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import edgefr
import toys
from edgefr.models.pack import load_pack
from edgefr.tools.evaluate.rates import allowed_rate, trials_needed, wilson


def test_the_support_rule_is_the_intervals_own():
    assert wilson(0, trials_needed(0.02))[1] <= 0.02 < wilson(0, trials_needed(0.02) - 1)[1]
    assert wilson(allowed_rate(0.01, 5000), 5000)[1] == pytest.approx(0.01)


def test_a_wrapped_embedder_decides_once_calibrated(cli, toy_pack, photos, tmp_path, monkeypatch):
    for name, person in (("HOLDER", 1), ("STRANGER", 2)):
        monkeypatch.setattr(f"edgefr.tools.demo.{name}", toys.frame(person))
    (tmp_path / "own.onnx").write_bytes(toys.embedder(seed=5))
    assert cli("wrap", tmp_path / "own.onnx", "-o", tmp_path / "own", "--colour", "bgr", "--pack", toy_pack)[0] == 0
    words = ["calibrate", photos, "--fmr", 0.1, "-o", tmp_path / "site", "--json"]
    status, out, _ = cli(*words, "--pack", toy_pack, "--embedder", tmp_path / "own")
    assert status == 0 and out["fmr"] < out["intervals"]["fmr"][1] <= 0.1
    shutil.rmtree(tmp_path / "own")
    verifier = edgefr.Verifier("cpu", pack=shutil.move(tmp_path / "site", tmp_path / "moved"))

    faces = [(path.parent, verifier.enroll(path)) for path in photos.glob("*/*.jpg")]
    results = [verifier.compare(a, b) for (one, a), (other, b) in itertools.combinations(faces, 2) if one != other]
    scores = np.array([result.score for result in results])
    assert np.mean([result.match for result in results]) == pytest.approx(out["fmr"], abs=0.001)
    for result in results[::50]:
        assert result.fmr == pytest.approx((scores >= result.score).mean(), rel=0.15)
    decision = verifier.verify(toys.frame(99), toys.frames(person=99), explain="always")
    assert decision.accepted and decision.fmr == decision.explanation.fmr == pytest.approx(1 / len(scores), rel=0.01)
    assert decision.explanation.bands[0].typical is not None


def test_wrap_refuses_the_wrong_scaling_and_other_files(cli, models, tmp_path):
    words = ["wrap", models / "espressif_mbf.onnx", "-o", tmp_path / "mbf", "--models", models]
    status, _, err = cli(*words, "--std", 12750)
    assert status == 2 and "--std" in err and not (tmp_path / "mbf").exists()
    assert cli("wrap", __file__, "-o", tmp_path / "mbf")[0] == 2
    assert cli(*words)[0] == 0


@pytest.mark.parametrize(
    ("kind", "target", "cause"),
    [
        ("--fmr", 0.001, "89 subjects, 65 more"),
        ("--bpcer", 0.02, "189 bona fide videos with a face, 183 more"),
        ("--fmr", 1, "fraction"),
    ],
)
def test_an_unsupported_target_says_how_much_more_is_needed(
    cli, toy_pack, photos, pad_list, tmp_path, kind, target, cause
):
    status, _, err = cli(
        "calibrate", photos if kind == "--fmr" else pad_list, kind, target, "-o", tmp_path, "--pack", toy_pack
    )
    assert status == 2 and cause in err and not (tmp_path / "pack.json").exists()


@pytest.mark.parametrize("kind", ["--bpcer", "--apcer"])
def test_a_pad_threshold_is_added_without_losing_the_other(cli, toy_pack, pad_list, photos, tmp_path, kind):
    _, match, _ = cli("calibrate", photos, "--fmr", 0.1, "-o", tmp_path, "--pack", toy_pack, "--json")
    words = ["calibrate", pad_list, kind, 0.4, "-o", tmp_path, "--json", "--pack"]
    assert "would be lost" in cli(*words, toy_pack)[2]
    _, out, _ = cli(*words, tmp_path)
    pack = load_pack(tmp_path)
    assert (out["apcer"], out["bpcer"]) == (0, 0)
    assert (pack.match_threshold, pack.attack_threshold) == (match["threshold"], pytest.approx(0.5, abs=0.1))


def test_mislabelled_copies_are_not_hidden_by_a_threshold(cli, toy_pack, tmp_path):
    for name in itertools.product("abcdef", "12"):
        cv2.imwrite(str(tmp_path / f"{'_'.join(name)}.png"), toys.frame())
    status, _, err = cli("calibrate", tmp_path, "--fmr", 0.3, "-o", tmp_path / "site", "--pack", toy_pack)
    assert status == 2 and "check the labels" in err


def test_a_calibrated_pack_of_format_1_still_opens():
    pack = load_pack(Path(__file__).parents[1] / "fixtures" / "pack-1-calibrated")
    assert (pack.match_threshold, pack.fmr(0.4), pack.typical(40, "l2").ranges[1]) == (
        0.4,
        pytest.approx(0.001),
        (0, 0.1),
    )


def test_an_fmr_is_a_bound_only_past_every_impostor_pair():
    pack = load_pack(Path(__file__).parents[1] / "fixtures" / "pack-1-calibrated")
    highest = pack.match.curve[-1][0]
    assert [pack.fmr_is_bound(score) for score in (None, highest - 0.01, highest + 0.01)] == [False, False, True]
    assert not load_pack().fmr_is_bound(0.99)


@pytest.mark.parametrize(("person", "bound"), [(1, True), (2, False)])
def test_every_result_says_when_its_fmr_is_a_bound(cli, toy_pack, photos, tmp_path, person, bound):
    assert cli("calibrate", photos, "--fmr", 0.1, "-o", tmp_path / "site", "--pack", toy_pack)[0] == 0
    cv2.imwrite(str(holder := tmp_path / "holder.png"), toys.frame(1))
    cv2.imwrite(str(photo := tmp_path / "photo.png"), toys.frame(person, seed=1))
    video = toys.write_video(tmp_path / "clip.avi", toys.frames(person=person))
    for command, probe in (("compare", photo), ("verify", video), ("explain", photo)):
        words = [command, holder, probe, "--pack", tmp_path / "site"]
        out = cli(*words, "--json")[1]
        assert out["fmr_is_bound"] is bound
        assert command == "explain" or f"FMR {'< ' * bound}{100 * out['fmr']:.3g}%" in cli(*words)[1]
