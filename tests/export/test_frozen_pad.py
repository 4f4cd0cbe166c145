"""LMFD-PAD on a frozen backbone, with a tiny seeded transformer in DINOv2's layout."""

import hashlib
import itertools
import json
import shutil

import numpy as np
import onnx
import pytest

import edgefr
import toys
from edgefr.graph.prepare import prepare
from edgefr.models.manifest import Backbone, load_model
from edgefr.models.store import read_model
from engines import assert_engines_build

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from msgspec.structs import replace  # noqa: E402
from safetensors.torch import save_file  # noqa: E402

from edgefr_export.augment import normalised  # noqa: E402
from edgefr_export.cli import main  # noqa: E402
from edgefr_export.commands.pad import ABLATIONS  # noqa: E402
from edgefr_export.exporting import export_model, load_network  # noqa: E402
from edgefr_export.networks.dinov2 import Dinov2  # noqa: E402
from edgefr_export.networks.lmfd import PRESETS, Lmfd  # noqa: E402
from edgefr_export.pad.task import lmfd_loss  # noqa: E402

HELD_OUT = 2  # of four people, the one whom `fine-tune-pad` tests on with its default seed


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    """A models folder that holds the backbone."""
    folder = tmp_path_factory.mktemp("backbones")
    torch.manual_seed(0)
    tensors = Dinov2(112, 128, 2).state_dict()
    save_file({name: value + 0.01 * torch.randn_like(value) for name, value in tensors.items()}, folder / "tiny.bin")
    return folder


@pytest.fixture(scope="module")
def config(backbones):
    weights = Backbone("tiny.bin", hashlib.sha256((backbones / "tiny.bin").read_bytes()).hexdigest(), "tests", "MIT")
    return replace(PRESETS["lmfd-dinov2"], weights=weights, blocks=(1, 2), adapted_blocks=2)


@pytest.fixture(scope="module")
def trained(config, backbones, toy_pack, pad_list, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    recipe = ["--epochs", 6, "--batch", 8, "--samples", 64, "--optimizer", "adamw", "--rate", 0.003, "--workers", 0]
    words = ["train-pad", pad_list, "-o", folder, "--pack", toy_pack, "--models", backbones, "--device", "cpu", *recipe]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "lmfd-dinov2", config)
        assert main([*map(str, words), "--preset", "lmfd-dinov2"]) == 0
    return folder


def test_the_transformer_equals_timms_with_the_same_weights(config, backbones):
    ours = Dinov2.load(config.weights, [backbones], 112)
    theirs = timm.models.VisionTransformer(112, 14, embed_dim=128, depth=2, num_heads=2, init_values=1, num_classes=0)
    stored = ours.embeddings.position_embeddings
    grid = torch.nn.functional.interpolate(stored[0, 1:].T.reshape(1, -1, 37, 37), (8, 8), mode="bicubic")
    theirs.pos_embed.data = torch.cat([stored[:, :1], grid.flatten(2).mT], 1)
    theirs.cls_token.data = ours.embeddings.cls_token
    theirs.patch_embed.proj, theirs.norm = ours.embeddings.patch_embeddings.projection, ours.layernorm
    for their, our in zip(theirs.blocks, ours.encoder.layer, strict=True):
        their.norm1, their.norm2, their.attn.proj = our.norm1, our.norm2, our.attention.output.dense
        their.mlp.fc1, their.mlp.fc2 = our.mlp.fc1, our.mlp.fc2
        their.ls1.gamma.data, their.ls2.gamma.data = our.layer_scale1.lambda1, our.layer_scale2.lambda1
        for name in ("weight", "bias"):
            getattr(their.attn.qkv, name).data = torch.cat([getattr(p, name) for p in our.attention.attention.values()])
    pictures = torch.randn(2, 3, 112, 112)
    assert torch.allclose(ours(pictures, (2,))[0], theirs.forward_features(pictures), atol=1e-4)


@pytest.mark.parametrize("row", ABLATIONS)
def test_all_but_the_backbone_is_trained_and_known_tokens_change_nothing(config, backbones, row):
    mfd, ham, loss = ABLATIONS[row]
    network, pictures = Lmfd(replace(config, mfd=mfd, ham=ham), folders=[backbones]), torch.randn(2, 3, 126, 126)
    torch.nn.init.normal_(network.score.weight)
    outputs = network(pictures)
    lmfd_loss(outputs, torch.tensor([0.0, 1.0]), 0, loss).backward()
    assert [name for name, value in network.named_parameters() if value.grad is None] == []
    assert not any(name.startswith("backbone") for name in network.state_dict())
    assert outputs["pixel_map"].shape == (2, 1, 14, 14)
    assert torch.equal(network(pictures, network.tokens(pictures))["logit"], outputs["logit"])


def test_adapters_start_as_no_change_and_site_tuning_leaves_them(config, backbones):
    network, pictures = Lmfd(replace(config, adapted_blocks=1), folders=[backbones]), torch.randn(2, 3, 126, 126)
    published = network.backbone(network.order(pictures), (1, 2))
    assert all(map(torch.equal, network.tokens(pictures), published))
    torch.nn.init.normal_(network.adapters[0]["fc2"].up)
    assert list(map(torch.equal, network.tokens(pictures), published)) == [True, False]
    assert not network.has_fixed_tokens
    network.hold_to_start()
    assert network.has_fixed_tokens


def test_trained_adapters_add_no_operation_at_the_gate(trained, config, backbones, tmp_path):
    assert all(adapter["query"].up.any() for adapter in load_network(load_model(trained, models=backbones)).adapters)
    export_model(Lmfd(replace(config, adapted_blocks=0), folders=[backbones]), tmp_path, "tests")
    models = (load_model(folder) for folder in (trained, tmp_path))
    graphs = (prepare(read_model(model), model.manifest, folders=[backbones]) for model in models)
    adapted, plain = (sorted(node.op for node in graph.nodes) for graph in graphs)
    assert adapted == plain


def test_the_frozen_stream_sees_one_picture_in_either_channel_order(config, backbones):
    network, crop = Lmfd(config, folders=[backbones]), torch.tensor(toys.frame()[None, :126, :126])
    usual, swapped = (normalised(each, config.input) for each in (crop, crop.flip(-1)))
    assert torch.allclose(network.order(usual), usual, atol=1e-5)
    assert torch.allclose(network.tokens(swapped)[-1], network.tokens(usual)[-1], atol=1e-4)


def test_the_export_is_valid_onnx_without_the_backbones_weights(trained, config):
    graph = onnx.load(trained / "model.onnx")
    onnx.checker.check_model(graph)
    assert "backbone.layernorm.weight" in {value.name for value in graph.graph.input}
    assert not [tensor.name for tensor in graph.graph.initializer if "encoder" in tensor.name]
    assert load_model(trained).manifest.backbone == config.weights


@pytest.mark.parametrize("backend", ["onnxruntime", "torch", "numpy"])
def test_it_decides_and_explains_as_torch_does(trained, backbones, toy_pack, tmp_path, backend):
    verifier = edgefr.Verifier("cpu", pack=toy_pack, pad=trained, models=backbones, backend=backend)
    assert verifier.verify(toys.frame(9), toys.frames(person=9)).accepted
    explanation = verifier.verify(toys.frame(9), toys.frames(person=9, attack=True)).explanation
    assert (explanation.kind, explanation.components.shape) == ("attack", (4, 126, 126, 3))
    network = load_network(load_model(trained, models=backbones)).eval()
    outputs = network(normalised(torch.tensor(explanation.pad_crop[None]), network.config.input))
    assert np.allclose(explanation.pixel_map, 1 - outputs["pixel_map"][0, 0].detach(), atol=1e-3)
    assert explanation.score == pytest.approx(1 - outputs["logit"].sigmoid().item(), abs=1e-3)
    explanation.plot(tmp_path / "why.png")


def test_engines_build_for_it(trained, backbones):
    assert_engines_build(load_model(trained, models=backbones))


def test_a_missing_or_altered_backbone_is_named_even_when_the_graph_is_cached(trained, backbones, toy_pack, tmp_path):
    folder = shutil.copytree(backbones, tmp_path / "models")

    def score():
        return edgefr.Verifier("cpu", pack=toy_pack, pad=trained, models=folder).pad(toys.frame())

    score()
    (folder / "tiny.bin").write_bytes((folder / "tiny.bin").read_bytes()[:-1] + b"\1")
    with pytest.raises(edgefr.ModelError, match=r"tiny\.bin is damaged or another file"):
        score()
    (folder / "tiny.bin").unlink()
    with pytest.raises(edgefr.ModelError, match=r"tiny\.bin \(tests\) was not found.*--models"):
        score()


def test_a_backbone_that_is_not_safetensors_is_refused(trained, toy_pack, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "model")
    (folder / "tiny.bin").write_bytes(b"words")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["backbone"]["sha256"] = hashlib.sha256(b"words").hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(edgefr.ModelError, match=r"cannot read tiny\.bin as a safetensors file"):
        edgefr.Verifier("cpu", pack=toy_pack, pad=folder).pad(toys.frame())


def test_pull_carries_the_backbone(cli, trained, backbones, toy_pack, tmp_path):
    words = ["models", "pull", trained, "--pack", toy_pack, "--models", backbones, "--to", tmp_path, "--json"]
    status, out, err = cli(*words)
    assert (status, out["models"][0]["backbone"]["licence"]) == (0, "MIT"), err
    assert edgefr.Verifier("cpu", pack=toy_pack, pad=trained, models=tmp_path).pad(toys.frame()).attack_score < 0.5


@pytest.fixture
def tune(export_cli, trained, backbones, toy_pack, tmp_path):
    """Tunes on four people's clips. `swapped` names those for whom it is the live clip that is grey."""

    def run(swapped):
        lines = ["image_path,label,subject"]
        for person, attack in itertools.product(range(4), (False, True)):
            frames = toys.frames(2, person=person, attack=attack != (person in swapped))
            clip = toys.write_video(tmp_path / f"{person}{attack}.avi", frames)
            lines.append(f"{clip.name},{'attack' if attack else 'bonafide'},p{person}")
        (tmp_path / "clips.csv").write_text("\n".join(lines))
        options = ["--pack", toy_pack, "--models", backbones, "--samples", 32, "--batch", 8, "--rate", 0.03, "--json"]
        status, out, err = export_cli("fine-tune-pad", tmp_path, "--from", trained, "-o", tmp_path / "out", *options)
        assert status == 0, err
        return out, read_model(load_model(tmp_path / "out")) != read_model(load_model(trained))

    return run


def test_tuning_learns_a_sites_own_attacks(tune):
    out, changed = tune(swapped=range(4))
    assert (out["before"]["auc"], out["after"]["auc"], out["tuned"], changed) == (0, 1, True, True)


def test_tuning_that_hurts_the_held_out_clips_keeps_the_start(tune, trained, tmp_path):
    out, changed = tune(swapped=set(range(4)) - {HELD_OUT})
    assert all(f"/{HELD_OUT}" in path[-12:] for path in out["test"])
    assert (out["rejected"]["auc"], out["after"]["auc"], out["tuned"], changed) == (0, 1, False, False)
    assert load_model(tmp_path / "out").manifest == load_model(trained).manifest


def test_a_checkpoint_from_before_the_adapters_resumes(
    config, backbones, toy_pack, pad_list, tmp_path, monkeypatch, capfd
):
    monkeypatch.setitem(
        PRESETS, "lmfd-dinov2-0.3", replace(PRESETS["lmfd-dinov2-0.3"], weights=config.weights, blocks=(1, 2))
    )
    words = ["train-pad", pad_list, "-o", tmp_path, "--pack", toy_pack, "--models", backbones, "--device", "cpu"]
    words = [*map(str, words), "--preset", "lmfd-dinov2-0.3", "--batch", "8", "--samples", "8", "--workers", "0"]
    assert main([*words, "--epochs", "1"]) == 0
    stored = torch.load(tmp_path / "checkpoint.pt")
    stored["identity"]["network"] = {
        name: value for name, value in stored["identity"]["network"].items() if name not in ("adapted_blocks", "rank")
    }
    torch.save(stored, tmp_path / "checkpoint.pt")
    assert main([*words, "--epochs", "2"]) == 0 and "resuming at epoch 2" in capfd.readouterr().err
