"""`edgefr verify --device cuda` gives an accept, an explained refer and an explained reject on each GPU backend."""

import cv2
import pytest

import toys
from edgefr.backends.choose import backend_problem

pytestmark = pytest.mark.gpu

CASES = [("0004_live.avi", "accept", None), ("0004_print.avi", "refer", "attack"), ("0006_live.avi", "reject", "match")]


@pytest.fixture(scope="module")
def toy_clips(tmp_path_factory):
    """Toy faces, under the names of the public clips. They are folders of frames, as in `bench/gpu.sh`'s kit."""
    folder = tmp_path_factory.mktemp("clips")
    cv2.imwrite(str(folder / "0004_reference.jpg"), toys.frame())
    for name, look in (("0004_live", {}), ("0004_print", {"attack": True}), ("0006_live", {"person": 2})):
        (clip := folder / f"{name}.avi").mkdir()
        for index, frame in enumerate(toys.frames(30, **look)):
            cv2.imwrite(str(clip / f"{index:02d}.jpg"), frame)
    return folder


@pytest.fixture(params=["toy", "minifasnet"])
def site(request, monkeypatch):
    """A folder of clips, and the options that name the pack for them."""
    if request.param == "toy":
        monkeypatch.setattr("edgefr.engine.self_check.sample_frame", toys.frame)  # the toy detector finds no real face
        return request.getfixturevalue("toy_clips"), ["--pack", request.getfixturevalue("toy_pack")]
    return request.getfixturevalue("data") / "clips", [
        "--models",
        request.getfixturevalue("models"),
        "--pad",
        "minifasnet",
    ]


@pytest.mark.parametrize(("clip", "outcome", "explained"), CASES)
@pytest.mark.parametrize("backend", ["tensorrt", "tensorrt-rtx", "torch", "onnxruntime"])
def test_the_three_verdicts(cli, site, backend, clip, outcome, explained, request):
    if problem := backend_problem("cuda", backend):
        pytest.skip(problem)
    counters = request.getfixturevalue("stand_in") if request.config.option.simulate else None
    clips, pack = site
    options = [*pack, "--device", "cuda", "--backend", backend, "--json"]
    status, decision, err = cli("verify", clips / "0004_reference.jpg", clips / clip, *options)
    assert status == (0 if outcome == "accept" else 1), err
    assert decision["outcome"] == outcome and decision["backend"].startswith(f"{backend} (cuda")
    assert (decision["explanation"] or {}).get("kind") == explained
    if counters and explained:  # the masked copies were made by the fused kernel, after the last frame
        last = counters.launches[-1]
        assert (last.name, last.grid[1]) == ("mask_bands", 1 + len(decision["explanation"]["bands"]))


@pytest.mark.parametrize(("clip", "outcome", "explained"), CASES)
def test_the_three_verdicts_with_the_whole_standard_pack(
    cli, stand_in, data, models, backbone, clip, outcome, explained
):
    """Only on the stand-in, because the backbone is too large for `bench/gpu.sh`'s kit."""
    words = ["verify", data / "clips" / "0004_reference.jpg", data / "clips" / clip, "--models", models]
    decision = cli(*words, "--device", "cuda", "--json")[1]
    assert (decision["outcome"], (decision["explanation"] or {}).get("kind")) == (outcome, explained)
