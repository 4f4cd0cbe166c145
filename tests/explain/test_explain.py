import numpy as np
import onnxruntime
import pytest
from PIL import Image

import edgefr
import toys
from edgefr.explain.windows import windows
from edgefr.tools.doctor.references import masked_images
from edgefr.tools.evaluate.profiles import low_resolution
from toys import frame


def outputs(network, crop, width, norm):
    session = onnxruntime.InferenceSession(network)
    inputs = np.float32(masked_images(crop, width, norm).transpose(0, 3, 1, 2) / 127.5 - 1)
    return np.array([session.run(None, {"x": item[None]})[0][0] for item in inputs], np.float64)


@pytest.mark.parametrize(("width", "norm"), [(8, "l2"), (3, "l1")])
def test_a_match_explanation_is_the_papers_loop(toy, width, norm):
    crops = [toy.enroll(frame(person)).crop for person in (1, 2)]
    first, second = (outputs(toys.embedder(), crop, width, norm) for crop in crops)
    scores = (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    deltas = scores[1:] - scores[0]
    result = toy.explain(*crops, band=width, norm=norm, aligned=True)
    assert (result.score, result.total) == pytest.approx((scores[0], np.abs(deltas).sum()), abs=1e-4)
    assert [band.delta for band in result.bands] == pytest.approx(deltas, abs=1e-5)
    assert [band.directed for band in result.bands] == pytest.approx(deltas / np.abs(deltas).sum(), abs=1e-4)
    assert [band.absolute for band in result.bands] == [abs(band.directed) for band in result.bands]
    assert (result.bands[1].low, result.bands[1].high) == (width, 2 * width)


def test_an_attack_explanation_masks_the_pad_models_own_crop(toy):
    picture = frame(attack=True)
    scores = 1 / (1 + np.exp(outputs(toys.pad(), toy.analyze(picture).pad_crops[0], 8, "l2")[:, 0]))
    result = toy.verify(frame(), [picture]).explanation
    assert [band.delta for band in result.bands] == pytest.approx(scores[1:] - scores[0], abs=1e-6)


def test_a_photo_against_itself_gives_zeros(toy, tmp_path):
    result = toy.explain(frame(), frame())
    assert {band.absolute for band in result.bands} == {0}
    result.plot(tmp_path / "same.png")
    assert Image.open(tmp_path / "same.png").width > 800


def test_aligned_images_must_be_finished_crops(toy):
    with pytest.raises(edgefr.InputError, match="112×112"):
        toy.explain(frame(), frame(), aligned=True)


def test_any_callable_is_explained_as_its_model_is(toy):
    crops = [toy.enroll(frame(person)).crop for person in (1, 2)]
    ours, theirs = toy.explain(*crops, band=2, aligned=True), edgefr.explain_crops(toys.embed, *crops, band=2)
    assert [band.delta for band in theirs.bands] == pytest.approx([band.delta for band in ours.bands], abs=1e-5)
    with pytest.raises(edgefr.InputError, match="callable"):
        edgefr.explain_crops(lambda crops: np.ones(3), *crops)


def test_a_region_is_a_band_removed_inside_one_window(toy, tmp_path):
    assert np.allclose(windows(112).sum(axis=0), 1)
    result = toy.explain(frame(), frame(2), where=2)
    assert result.regions[0].low == max(result.bands, key=lambda band: band.absolute).low
    crops, window = np.array([result.reference, result.probe]), windows(112)[2 * 7 + 5][..., None]
    band = crops - [masked_images(crop, 8, "l2")[1 + result.regions[0].low // 8] for crop in crops]
    first, second = toys.embed(crops - window * band)
    score = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert result.regions[0].deltas[2][5] == pytest.approx(score - result.score, abs=1e-5)
    result.plot(tmp_path / "where.png")


def test_a_probe_that_lacks_fine_detail_is_noted(real, data):
    first, second = (real.enroll(data / "london" / f"001_{look}.jpg").crop for look in ("neutral", "smiling"))
    assert not any("lacks" in note for note in real.explain(first, second, aligned=True).notes)
    blurred = low_resolution(second)
    assert real.explain(first, blurred, aligned=True).notes[0].startswith("The probe lacks fine detail")
    assert real.explain(blurred, first, aligned=True).notes[0].startswith("The reference lacks fine detail")
