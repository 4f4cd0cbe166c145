import numpy as np
import pytest

import edgefr
import toys
from edgefr import _native
from edgefr.ops.choose_face import ChooseFace
from edgefr.ops.host import Host
from edgefr.ops.scene import View, set_view

torch = pytest.importorskip("torch")
pytest.importorskip("timm")

from edgefr_export.detector import scenes  # noqa: E402
from edgefr_export.detector.labels import FACE, label  # noqa: E402
from edgefr_export.detector.task import encode  # noqa: E402


@pytest.mark.parametrize("size", [14, 40, 57, 110, 230])
def test_the_runtime_decodes_a_target_to_its_face(size):
    faces = np.zeros(1, FACE)
    faces["points"], faces["size"], faces["sure"] = np.random.default_rng(size).uniform(60, 130, (6, 2)), size, True
    host, target = Host(), encode(faces)["target"]
    scene, face = (host.buffer((), _native.layouts[name]) for name in ("scene", "face"))
    set_view(scene, View((scenes.SIDE, scenes.SIDE), origin=(0, 0), scale=1, anchor=(0, 0), large=0, taps=1))
    choose = ChooseFace(host, scene, face, scenes.SIDE, scenes.SIDE, 0.8)
    choose.cells.host[0] = np.hstack([target[:, :1], target])
    choose.enqueue()
    assert face.host["count"] == 1
    assert face.host["box"] == pytest.approx([*(faces["points"][0, 0] - size / 2), size, size], abs=0.01)
    assert face.host["landmarks"] == pytest.approx(faces["points"][0, 1:].ravel(), abs=0.01)


def test_a_scenes_labels_stay_on_their_faces(toy, photos):
    paths = sorted(photos.glob("*/*"))[:4]
    sources, greens = list(zip(paths, label(toy.pipeline.backend, toy.pack.detector, paths), strict=True)), []
    for seed in range(60):
        picture, faces = scenes.draw(sources, np.random.default_rng(seed))
        for face in faces[faces["sure"] & (faces["size"][:, 0] > 30)]:
            (x, y), left_eye, right_eye = face["points"][:3]
            assert left_eye[0] < right_eye[0]
            blue, green, red = picture[min(int(y), 191), min(int(x), 191)].astype(int)
            greens.append(green >= max(blue, red) + 10)
    assert len(greens) > 30 and np.mean(greens) > 0.8  # some scenes are black and white


def test_training_lowers_the_loss_and_exports_a_detector_for_any_size(
    export_cli, toy_pack, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr("edgefr_export.detector.task._VALIDATION_SCENES", 16)
    words = ["--epochs", 3, "--samples", 160, "--batch", 8, "--workers", 0, "--pack", toy_pack, "--device", "cpu"]
    status, _, err = export_cli("train-detector", photos, "-o", tmp_path / "run", *words)
    assert status == 0, err
    first, *_, last = torch.load(tmp_path / "run" / "checkpoint.pt")["state"]["history"]
    assert last["train_loss"] < 0.8 * first["train_loss"]
    verifier = edgefr.Verifier("cpu", pack=toy_pack, detector=tmp_path / "run")
    assert verifier.analyze(toys.frame(centres=[])[:100]).face is None and verifier.pack.name == "toy, detector run"
    assert verifier.pack.detector.manifest.licence == "Apache-2.0"  # its teacher's
