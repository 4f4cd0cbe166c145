"""A slow PAD model runs only on the frames that decide, and no accept is given without it."""

from pathlib import Path

import numpy as np
import pytest

import edgefr
import toys
from edgefr.models.pack import load_pack
from faults import FaultyBackend, crash
from toys import frame, frames

_NUAA_PAIR = ("bonafide", "0004_01_06_03_0.jpg"), ("attack", "0001_00_00_01_0.jpg")


@pytest.fixture
def slow(tmp_path):
    return toys.write_slow_pad(tmp_path / "slow")


@pytest.fixture
def backend():
    return FaultyBackend()


@pytest.fixture
def verifier(toy_pack, slow, backend):
    return toys.with_slow_pad(toy_pack, slow, backend=backend)


def answering(name, logit):
    return lambda model, output: model.manifest.name == name and np.copyto(output, logit)


@pytest.mark.parametrize("count", [3, 15])
def test_it_can_stop_an_accept_however_the_transaction_ends(verifier, backend, count):
    clip = frames(5, centres=[]) + frames(count)
    assert verifier.verify(frame(), clip).accepted
    with backend.failing(answering("slow", -9)):
        decision = verifier.verify(frame(), clip, explain="never")
    assert decision.reasons == ("suspected_attack",) and decision.attack_score == pytest.approx(0.6, abs=0.02)


def test_it_can_lift_a_false_alarm_of_the_quick_models(verifier, backend):
    with backend.failing(answering("pad", -0.4)):
        assert verifier.analyze(frame()).attack_score > 0.55
        assert verifier.verify(frame(), frames()).accepted and verifier.pad(frame()).attack is False


def test_it_runs_on_each_of_an_accepts_three_frames_and_never_for_photos(verifier, backend):
    runs = []
    with backend.failing(lambda model, output: runs.append(model.manifest.name)):
        verifier.explain(verifier.enroll(frame()), frame(2))
        transaction, loading = verifier.transaction(frame()), runs.count("slow")
        assert [transaction.push(item) for item in frames(5)][-1].decision.accepted
    assert runs.index("slow") > runs.index("embedder") and (loading, runs.count("slow")) == (1, 1 + 3)


def test_its_fault_is_an_error(verifier, backend):
    transaction = verifier.transaction(frame())
    with backend.failing(lambda model, output: model.manifest.name == "slow" and crash(model, output)):
        for item in frames(4):
            transaction.push(item)
        assert transaction.finish().reasons == ("device_fault",)


def test_without_its_backbone_photos_are_compared_and_no_transaction_begins(verifier, slow):
    (slow / "large.bin").unlink()
    assert verifier.compare(frame(), frame(seed=1)).match
    with pytest.raises(edgefr.ModelError, match=r"large\.bin"):
        verifier.transaction(frame())


def test_minifasnet_alone_keeps_its_own_threshold():
    standard, alone = load_pack(), load_pack(pad="minifasnet")
    assert [model.manifest.name for model in standard.slow_pad] == ["lmfd-dinov2"]
    assert (alone.attack_threshold, alone.slow_pad, alone.pad) == (0.5, (), standard.quick_pad)


def test_a_pack_of_release_0_3_keeps_its_slow_pad_and_decides(models, backbone, data):
    verifier = edgefr.Verifier("cpu", pack=Path(__file__).parents[1] / "fixtures" / "pack-1-standard", models=models)
    assert [model.manifest.name for model in verifier.pack.slow_pad] == ["lmfd-dinov2-0.3"]
    assert verifier.pack.attack_threshold == 0.52
    live, printed = (verifier.pad(data / "nuaa" / kind / name).attack_score for kind, name in _NUAA_PAIR)
    assert live < 0.52 < printed


@pytest.mark.parametrize(
    ("clip", "outcome", "explained"),
    [("0004_live", "accept", None), ("0004_print", "refer", "attack"), ("0006_live", "reject", "match")],
)
def test_the_main_job_with_the_whole_standard_pack(standard, data, clip, outcome, explained):
    decision = standard.verify(data / "clips" / "0004_reference.jpg", data / "clips" / f"{clip}.avi")
    assert (decision.outcome, decision.explanation and decision.explanation.kind) == (outcome, explained)
    assert explained != "attack" or (decision.explanation.pixel_map and decision.explanation.components is not None)
