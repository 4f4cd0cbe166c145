import itertools
import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

import edgefr
import toys
from edgefr.backends.choose import open_backend
from edgefr.engine.stages import cut_out
from edgefr.models.manifest import load_model
from edgefr.tools.evaluate.pad_lists import read_presentations
from engines import assert_engines_build
from faults import FaultyBackend

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")

from msgspec.structs import replace  # noqa: E402

from edgefr_export import augment  # noqa: E402
from edgefr_export.commands.pad import ABLATIONS  # noqa: E402
from edgefr_export.networks.backbones import restrictions  # noqa: E402
from edgefr_export.networks.lmfd import PRESETS, Lmfd  # noqa: E402
from edgefr_export.pad.faces import find_faces, split  # noqa: E402
from edgefr_export.pad.task import PadTask, Pool, lmfd_loss  # noqa: E402

SMALL = ["--preset", "lmfd-edge", "--backbone", "test_resnet", "--no-pretrained", "--device", "cpu", "--workers", "0"]


@pytest.mark.parametrize(("preset", "row"), [("paper", "full"), *(("lmfd-edge", row) for row in ABLATIONS)])
def test_every_weight_of_every_variant_is_trained(preset, row):
    mfd, ham, loss = ABLATIONS[row]
    network = Lmfd(replace(PRESETS[preset], mfd=mfd, ham=ham, backbone="test_resnet"))
    size = network.config.crop.size
    outputs = network(torch.randn(2, 3, size, size))
    assert (outputs["pixel_map"].shape, "components" in outputs) == ((2, 1, 14, 14), mfd)
    lmfd_loss(outputs, torch.tensor([0.0, 1.0]), 0, loss).backward()
    assert [name for name, value in network.named_parameters() if value.grad is None] == []


def test_the_papers_losses():
    outputs, bona_fide = (
        {"logit": torch.tensor([[np.log(4)]]), "pixel_map": torch.full((1, 1, 14, 14), 0.6)},
        torch.ones(1),
    )
    focal, smooth = -(0.2**2) * np.log(0.8), 0.5 * 0.4**2
    found = [lmfd_loss(outputs, bona_fide, *more).item() for more in ((4, "focal"), (5, "focal"), (9, "bce"))]
    assert found == pytest.approx([focal + smooth, focal + 100 * smooth, -(np.log(0.8) + np.log(0.6)) / 2], rel=1e-5)


@pytest.mark.parametrize("kind", ["bce", "focal"])
def test_an_attacks_map_is_drawn_to_its_carrier_and_left_free_where_that_is_unknown(kind):
    pixel_map, cells = torch.full((1, 1, 14, 14), 0.5, requires_grad=True), torch.zeros(1, 14, 14, 2)
    cells[0, 0], cells[0, 1, :, 1] = 1, 1  # a row of carrier, and a row of room
    lmfd_loss({"logit": torch.zeros(1, 1), "pixel_map": pixel_map}, torch.zeros(1), 0, kind, cells=cells).backward()
    assert pixel_map.grad[0, 0, :3, 5].sign().tolist() == [1, -1, 0]


def test_a_bona_fide_weight_moves_the_best_guess_to_its_odds():
    logit = torch.tensor(np.log(3), requires_grad=True)
    outputs = {"logit": logit.expand(2, 1), "pixel_map": torch.full((2, 1, 14, 14), 0.5)}
    lmfd_loss(outputs, torch.tensor([0.0, 1.0]), 0, "bce", 3).backward()
    assert logit.grad.item() == pytest.approx(0, abs=1e-6)


def test_training_sees_the_gates_pixels(toy):
    frame, spec = toys.frame(), toy.pack.pad[0].manifest.input
    analysis = toy.pipeline.analyze(frame)
    crop = cut_out(frame, analysis.face.box, spec)
    assert np.array_equal(crop, analysis.pad_crops[0])
    assert np.allclose(
        augment.normalised(torch.tensor(crop[None]), spec), toy.pipeline._pad_crops[0].input.host, atol=1e-6
    )


def test_an_epoch_is_balanced_and_seeded(toy, pad_list):
    items = read_presentations(pad_list)
    pool = Pool(find_faces(toy.pipeline, items[:4] + items[4::4], None)[0])
    task = PadTask(PRESETS["lmfd-edge"].input, pool, pool, {}, 16, 0, simulate=True)
    first, again = ([task.sample(np.random.default_rng(index), 0, index) for index in range(16)] for _ in range(2))
    assert sum(sample["bona_fide"] for sample in first) == 8
    assert any(sample["invented"] for sample in first)
    assert all(np.array_equal(a["crop"], b["crop"]) for a, b in zip(first, again, strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_a_split_keeps_subjects_whole_and_both_classes(pad_list, seed):
    rest, held = split(read_presentations(pad_list), 0.3, seed)
    assert (len(rest), len(held)) == (16, 8)
    assert not {item.subject for item in rest} & {item.subject for item in held}


def test_a_subject_on_both_sides_stops_training_before_it_starts(export_cli, pad_list, tmp_path):
    status, _, err = export_cli("train-pad", pad_list, "--dev", pad_list, "-o", tmp_path / "run")
    assert status == 2 and "line 2: the subject 0001" in err
    assert not (tmp_path / "run").exists()


@pytest.fixture(scope="module")
def trained(toy_pack, pad_list, tmp_path_factory):
    """By two processes."""
    folder = tmp_path_factory.mktemp("trained")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "-m"]
    recipe = ["--epochs", "4", "--batch", "8", "--samples", "96", "--optimizer", "adamw", "--rate", "0.003"]
    words = ["edgefr_export", "train-pad", pad_list, "-o", folder, "--pack", toy_pack, "--json", *SMALL, *recipe]
    words += ["--licence", "research only"]
    done = subprocess.run([*launcher, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["epochs"] == 4
    return folder


@pytest.mark.parametrize("backend", ["onnxruntime", "torch", "numpy"])
def test_a_trained_model_decides_and_explains_at_the_gate(trained, toy_pack, tmp_path, backend):
    watched, tensors = FaultyBackend(open_backend("cpu", backend)), set()
    verifier = edgefr.Verifier(pack=toy_pack, pad=trained, backend=watched)
    with watched.failing(lambda model, output: tensors.add(model.manifest.output.tensor)):
        assert verifier.verify(toys.frame(9), toys.frames(person=9)).accepted
    assert tensors and "pixel_map" not in tensors
    explanation = verifier.verify(toys.frame(9), toys.frames(person=9, attack=True)).explanation
    assert (explanation.kind, explanation.components.shape) == ("attack", (4, 128, 128, 3))
    assert np.shape(explanation.to_dict()["pixel_map"]) == (14, 14)
    explanation.plot(tmp_path / "why.png")


def test_engines_build_for_it(trained):
    assert_engines_build(load_model(trained), int8=True)


def test_pictures_of_what_it_learnt(cli, trained, toy_pack, pad_list, tmp_path):
    pictures = ["--tsne", tmp_path / "tsne.png", "--filters", tmp_path / "filters.png"]
    assert cli("eval", "pad", pad_list, "--pack", toy_pack, "--pad", trained, *pictures)[0] == 0
    assert all(cv2.imread(str(path)).std() > 5 for path in pictures[1::2])


def test_a_compact_export_of_a_checkpoint_keeps_its_scores(export_cli, trained, toy_pack, tmp_path):
    status, _, err = export_cli("onnx", trained, "-o", tmp_path, "--compact")
    assert status == 0, err
    scores = [
        edgefr.Verifier("cpu", pack=toy_pack, pad=pad).pad(toys.frame()).attack_score for pad in (trained, tmp_path)
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.005)
    assert (tmp_path / "model.onnx").stat().st_size < 0.7 * (trained / "model.onnx").stat().st_size
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


def test_an_export_adds_to_the_runs_terms_and_keeps_its_training_data(export_cli, trained, tmp_path):
    assert export_cli("onnx", trained, "-o", tmp_path, "--licence", "MIT")[0] == 0
    manifest = load_model(tmp_path).manifest
    assert (manifest.licence, manifest.trained_on) == ("research only AND MIT", load_model(trained).manifest.trained_on)


@pytest.mark.parametrize(("pretrained", "terms"), [(True, ("cc-by-nc-4.0",)), (False, ())])
def test_a_pretrained_backbones_restrictions_are_inherited(monkeypatch, pretrained, terms):
    create, stated = timm.create_model, {"pretrained_cfg_overlay": {"license": "cc-by-nc-4.0"}}
    monkeypatch.setattr(timm, "create_model", lambda name, _, **options: create(name, False, **options, **stated))
    assert restrictions(Lmfd(replace(PRESETS["lmfd-edge"], backbone="test_resnet"), pretrained)) == terms


def test_fine_tuning_reports_before_and_after_on_held_out_clips(cli, export_cli, trained, toy_pack, pad_list, tmp_path):
    """At this site it is the attacks that are grey, so the model starts wholly wrong."""
    for person, attack in itertools.product(range(4), (False, True)):
        folder = tmp_path / "site" / ("attack" if attack else "bonafide")
        folder.mkdir(parents=True, exist_ok=True)
        toys.write_video(folder / f"{person}.avi", toys.frames(2, person=person, attack=not attack))
    options = [
        "--pack",
        toy_pack,
        "--json",
        "--epochs",
        3,
        "--samples",
        96,
        "--batch",
        8,
        "--rate",
        0.003,
        "--workers",
        0,
    ]
    status, out, err = export_cli(
        "fine-tune-pad", tmp_path / "site", "--from", trained, "-o", tmp_path / "out", *options
    )
    assert status == 0, err
    assert (len(out["test"]), out["before"]["auc"], out["after"]["auc"]) == (2, 0, 1)
    assert load_model(tmp_path / "out").manifest.licence == "research only"
    for seen in (tmp_path / "site", pad_list):  # its own clips, and its parent's
        words = ["calibrate", seen, "--bpcer", 0.5, "-o", tmp_path / "pack", "--pack", toy_pack]
        status, _, err = cli(*words, "--pad", tmp_path / "out")
        assert status == 2 and "out was trained on" in err


def test_protocol_lists(export_cli, tmp_path):
    def touch(name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    for part, user in (("Train", "01"), ("Dev", "21"), ("Test", "36")):
        for access in (1, 3, 4):
            touch(f"oulu/{part}_files/1_1_{user}_{access}.avi")
        for protocol, fold in [(1, ""), (2, ""), *itertools.product((3, 4), (f"_{n}" for n in range(1, 7)))]:
            touch(name := f"oulu/Protocols/Protocol_{protocol}/{part}{fold}.txt")
            (tmp_path / name).write_text(f"+1,1_1_{user}_1\r\n-1,1_1_{user}_3\r\n-2,1_1_{user}_4\r\n")
    for who, half in ((1, "train"), (2, "test")):
        for video in ("2", "3", "6", "7", "HR_1", "HR_4"):
            touch(f"casia/{half}_release/1/{video}.avi")
        touch(f"replay/{half}/real/client00{who}_session01_webcam_authenticate_adverse_1.mov")
        touch(f"replay/enroll/{half}/client00{who}_session01_webcam_enroll_adverse_1.mov")
        touch(f"replay/{half}/attack/hand/attack_print_client00{who}_session01_highdef_photo_adverse.mov")
        touch(f"msu/scene01/real/real_client00{who}_android_SD_scene01.mp4")
        touch(f"msu/scene01/attack/attack_client00{who}_laptop_SD_ipad_video_scene01.mov")
    roots = [word for name in ("oulu", "casia", "replay", "msu") for word in (f"--{name}", tmp_path / name)]
    status, out, err = export_cli("pad-lists", *roots, "-o", tmp_path / "lists", "--json")
    assert (status, len(out["protocols"])) == (0, 2 + 12 + 4), err

    def species(name):
        return [item.species for item in read_presentations(tmp_path / "lists" / name / "test.csv")]

    assert species("oulu_4_6") == ["", "print", "replay"]
    assert species("omi_c") == ["", "warped print", "cut print", "replay", "", "replay"] * 2
    assert (species("ocm_i"), species("oci_m")) == (["print", ""] * 2, ["replay", "replay", "", ""])
