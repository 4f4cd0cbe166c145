import numpy as np
import onnxruntime
import pytest
from PIL import Image

import edgefr
import toys
from references import masked_images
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
