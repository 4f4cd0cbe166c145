import math
from importlib.util import find_spec

import pytest

import edgefr
import toys
from edgefr.tools.evaluate.pair_lists import read_photos
from engines import assert_engines_build

torch = pytest.importorskip("torch")
pytest.importorskip("timm")

from edgefr_export.embedder.heads import MarginHead  # noqa: E402
from edgefr_export.embedder.train import _split  # noqa: E402
from edgefr_export.networks.embedders import Embedder, EmbedderConfig  # noqa: E402


@pytest.mark.parametrize(
    ("name", "width", "millions"),
    [("ir18", 512, 24.0), ("ir34", 512, 34.1), ("ir50", 512, 43.6), ("ir100", 512, 65.2), ("mobilefacenet", 128, 1.0)],
)
def test_networks_have_their_published_sizes(name, width, millions):
    with torch.device("meta"):
        network = Embedder(EmbedderConfig(name, width))
        assert network(torch.empty(2, 3, 112, 112)).shape == (2, width)
    assert sum(value.numel() for value in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.06)


def logits(kind, copies=1):
    """For an embedding 1 radian from its own centre, 0.6 from a hard one and 2 from an easy one."""
    head = MarginHead(kind, 2, 3)
    head.centres.data = torch.tensor([[math.cos(angle), math.sin(angle)] for angle in (1, 0.6, 2)])
    return head.logits(torch.tensor([[3.0, 0]] * copies), torch.zeros(copies, dtype=torch.long)).detach() / 64


def test_the_margins():
    assert logits("arcface")[0].tolist() == pytest.approx([math.cos(1.5), math.cos(0.6), math.cos(2)], abs=1e-5)
    hard = math.cos(0.6) * (0.01 * math.cos(1) + math.cos(0.6))
    assert logits("curricularface")[0].tolist() == pytest.approx([math.cos(1.5), hard, math.cos(2)], abs=1e-5)
    torch.manual_seed(0)
    margins = logits("elasticface", 4000)[:, 0].acos() - 1
    assert (margins.mean().item(), margins.std().item()) == pytest.approx((0.5, 0.05), abs=0.003)


def test_held_out_identities_are_not_trained_on(photos):
    labels, train, held_out = _split(read_photos(photos), 0)
    assert (set(labels[train]), set(labels[held_out])) == (set(range(22)), {22, 23})


@pytest.mark.parametrize("objective", ["--loss=curricularface", "--teacher"])
def test_training_lowers_the_loss_and_exports_an_uncalibrated_embedder(
    cli, export_cli, toy_pack, photos, tmp_path, objective
):
    words = [objective, toy_pack / "embedder"] if objective == "--teacher" else [objective]
    words += ["--network", "edge", "--no-pretrained"] if objective == "--teacher" else ["--network", "mobilefacenet"]
    words += ["--width", 64, "--epochs", 3, "--batch", 11, "--optimizer", "adamw"]
    words += ["--rate", 0.003, "--workers", 0, "--pack", toy_pack, "--device", "cpu"]
    status, _, err = export_cli("train-embedder", photos, "-o", tmp_path / "run", *words)
    assert status == 0, err
    first, *_, last = torch.load(tmp_path / "run" / "checkpoint.pt")["state"]["history"]
    assert last["train_loss"] < 0.8 * first["train_loss"]
    assert export_cli("onnx", tmp_path / "run", "-o", tmp_path / "again")[0] == 0
    verifiers = [edgefr.Verifier("cpu", pack=toy_pack, embedder=tmp_path / name) for name in ("run", "again")]
    one, other = (verifier.compare(toys.frame(), toys.frame(2)) for verifier in verifiers)
    assert (one.match, one.score) == (None, pytest.approx(other.score))
    assert {verifier.pack.embedder.manifest.licence for verifier in verifiers} == {
        "Apache-2.0" if objective == "--teacher" else "unstated"
    }
    words = ["calibrate", photos, "--fmr", 0.1, "-o", tmp_path / "site", "--pack", toy_pack]
    assert "again was trained on" in cli(*words, "--embedder", tmp_path / "again")[2]
    if find_spec("tensorrt_rtx"):
        assert_engines_build(verifiers[1].pack.embedder, int8=True)
