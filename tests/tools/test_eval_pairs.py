"""`eval pairs` and the explanation experiments."""

import shutil

import cv2
import numpy as np
import pytest

import toys
from edgefr import InputError
from edgefr.core.bands import Bands
from edgefr.engine.pipeline import Pipeline
from edgefr.media.images import load_image
from edgefr.tools.doctor.references import masked_images
from edgefr.tools.evaluate.faithfulness import _band_scores
from edgefr.tools.evaluate.morphs import morph
from edgefr.tools.evaluate.pair_lists import read_pairs
from edgefr.tools.evaluate.pairs import fold_accuracies


@pytest.fixture(scope="module")
def lfw_list(photos):
    lines = ["2\t4"]
    for people in (range(4), range(4, 8)):
        lines += [f"p{n}\t1\t2" for n in people] + [f"p{n}\t1\tp{n + 8}\t2" for n in people]
    (photos.parent / "pairs.txt").write_text("\r\n".join(lines))
    return photos.parent / "pairs.txt"


@pytest.fixture
def run(cli, toy_pack, lfw_list, photos, tmp_path):
    def run(kind, *more, listed=lfw_list, images=photos):
        words = ["eval", kind, listed, *(["--images", images] if images else []), "--pack", toy_pack, *more]
        status, out, err = cli(*words, "--json", "--plot", tmp_path / "plot.png")
        assert status == 0, err
        assert cv2.imread(str(tmp_path / "plot.png")).std() > 5
        assert "pairs" in cli(*words)[1]
        return out

    return run


def test_a_csv_list_equals_lfws(lfw_list, photos, tmp_path):
    pairs = read_pairs(lfw_list, photos)
    rows = [f"{p.first.relative_to(photos)}; {p.second}; {str(p.same).upper()}; {p.fold}" for p in pairs]
    (tmp_path / "pairs.csv").write_text(
        "\ufeffImage A;Image B;Label;Fold\n" + "\n".join(rows).replace("p0/", "p0\\", 1)
    )
    assert read_pairs(tmp_path / "pairs.csv", photos) == pairs


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 1\np0 1 2\n", "announces 2"),
        ("1 1\np0 1 2\np0 1 p1 7\n", "line 3.*p1_0007"),
        ("1 1\np0 1 2\np0 x\n", "line 3"),
        ("a,b,same\np0/p0_0001.jpg,p0/p0_0002.jpg,-1\n", "line 2.*'-1'"),
    ],
)
def test_a_bad_list_is_refused_by_line(photos, tmp_path, text, cause):
    (tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_pairs(tmp_path / "pairs.txt", photos)


def test_a_folds_threshold_comes_from_the_other_folds():
    scores, same, folds = np.array([0.9, 0.7, 0.4, 0.2]), np.array([True, False] * 2), np.array([0, 0, 1, 1])
    assert fold_accuracies(scores, same, folds) == [0.5, 0.5]


def test_pairs(run):
    out = run("pairs", "--fmr", "0.1")
    assert [out[key] for key in ("accuracy", "eer", "fnmr", "folds", "fnmr_at_fmr")] == [1, 0, 0, 2, {"0.1": 0}]


def test_no_face_is_an_error_and_each_image_is_aligned_once(cli, toy_pack, lfw_list, photos, tmp_path, monkeypatch):
    images, seen, find = shutil.copytree(photos, tmp_path / "images"), [], Pipeline.main_face
    cv2.imwrite(str(images / "p0" / "p0_0001.jpg"), toys.frame(centres=[]))
    monkeypatch.setattr(Pipeline, "main_face", lambda self, photo, name: seen.append(name) or find(self, photo, name))
    _, out, _ = cli("eval", "pairs", lfw_list, "--images", images, "--pack", toy_pack, "--json")
    assert (out["accuracy"], out["fnmr"], out["no_face"]["pairs"]) == (14 / 16, 1 / 8, 2)
    assert len(seen) == len(set(seen)) == 24


def test_a_poor_photo_is_scored_and_counted_as_refused(cli, toy_pack, lfw_list, photos, tmp_path):
    images = shutil.copytree(photos, tmp_path / "images")
    cv2.imwrite(str(poor := images / "p0" / "p0_0001.jpg"), toys.masked(toys.frame(0)))
    _, out, _ = cli("eval", "pairs", lfw_list, "--images", images, "--pack", toy_pack, "--json")
    assert out["refused"] == {"images": {str(poor): ["covered"]}, "pairs": 2}
    assert (out["genuine"], out["impostor"], out["no_face"]["pairs"]) == (8, 8, 0)


def test_deletion_equals_cumulative_masking_in_float64(toy):
    crops = [toy.enroll(toys.frame(person)).crop for person in (1, 2)]
    order = np.argsort([-band.absolute for band in toy.explain(*crops, band=4, aligned=True).bands], kind="stable")
    parts = np.array([crop - masked_images(crop, 4, "l2")[1:] for crop in crops])
    found = _band_scores(toy.pipeline, crops, Bands(4), np.random.default_rng(0))
    for step in (0, 1, 3):
        for row, deleted in ((0, order[:step]), (1, order[::-1][: len(order) - 1 - step])):
            first, second = toys.embed(np.array(crops) - parts[:, deleted].sum(axis=1))
            cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
            assert found[row, len(deleted)] == pytest.approx(cosine, abs=1e-3)


def test_faithfulness(run):
    out = run("faithfulness", "--band", "14", "28", "--norm", "l2", "l1", "--budget", "48")
    assert [(item["pairs"], len(item["deletion"]["eer"])) for item in out["runs"]] == [(8, 7), (16, 4), (6, 9), (12, 5)]
    for key in ("eer", "fnmr", "random_eer", "random_fnmr"):
        assert (out["deletion"][key][0], out["deletion"][key][-1]) == (
            out["insertion"][key][-1],
            out["insertion"][key][0],
        )


def test_regions(run):
    curves = run("regions", "--limit", "4")["deletion"]
    assert curves["genuine_score"][-1] == pytest.approx(curves["random_genuine_score"][-1], abs=1e-4)


def test_resolution(run):
    groups = run("resolution", "--limit", "6")["groups"]
    assert list(groups) == ["unaltered", "cross resolution", "low resolution"]
    assert {group["pairs"] for group in groups.values()} == {3}
    assert groups["cross resolution"]["score"] < groups["unaltered"]["score"]
    assert sum(groups["cross resolution"]["absolute"]) == pytest.approx(1)


def test_morphs_from_a_list_and_from_a_folder(run, photos, tmp_path):
    rows = ["first,second,kind", "p0/p0_0001.jpg,p0/p0_0002.jpg,genuine", "p1/p1_0001.jpg,p0/p0_0002.jpg,Morph"]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    assert run("morphs", listed=tmp_path / "list.csv")["groups"]["morph"]["pairs"] == 1
    for person in ("p0", "p1", "p2"):
        shutil.copytree(photos / person, tmp_path / "few" / person)
    groups = run("morphs", listed=tmp_path / "few", images=None)["groups"]
    assert groups["genuine"]["score"] > groups["morph"]["score"]
    assert groups["genuine"]["pairs"] == groups["morph"]["pairs"] == 3


def test_a_real_morph_matches_both_people(real, data):
    paths = [data / "london" / f"{number}_neutral.jpg" for number in ("001", "003")]
    blend = morph(real.pipeline, *map(load_image, paths))
    assert not real.compare(*paths).match
    assert all(real.compare(blend, path).match for path in paths)


def test_real_influence_beats_a_random_order(cli, models, data):
    words = [data / "lfw" / "pairs.txt", "--images", data / "lfw" / "images", "--limit", 12, "--band", 14]
    _, out, _ = cli("eval", "faithfulness", *words, "--models", models, "--json")
    assert out["deletion"]["genuine_score"][1] < out["deletion"]["random_genuine_score"][1]
    assert out["insertion"]["eer"][1] < out["insertion"]["random_eer"][1]
