import os
import subprocess
import sys

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import edgefr
import toys
from edgefr.backends import choose
from edgefr.core.bands import Bands
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.self_check import check_agreement, sample_frame
from edgefr.media.sources import read_frames
from edgefr.models.manifest import load_model
from edgefr.models.pack import load_pack
from toys import node

GPU = [pytest.param(("cuda", name), marks=pytest.mark.gpu, id=f"gpu-{name}") for name in choose.BACKENDS["cuda"]]


def opened(which):
    """`half` is the GPU's precision on the CPU."""
    place, name = ("cpu", which[1]) if which[0] == "half" else which
    if problem := choose.backend_problem(place, name):
        pytest.skip(problem)
    return choose.open_backend(place, name, precision="fp16" if which[0] == "half" else "auto")


def awkward_network():
    """Batch 1, odd widths, PReLU slopes on both sides of 0 and 1, batch norm, a shortcut and shape arithmetic."""
    normal = np.random.default_rng(0).normal
    weights = {
        "w1": normal(0, 0.2, (13, 3, 3, 3)),
        **{name: normal(size=13) for name in ("gamma", "beta", "mean")},
        "variance": np.abs(normal(size=13)) + 0.5,
        "slope": normal(size=(13, 1, 1)),
        "w2": normal(0, 0.3, (13, 1, 3, 3)),
        "w3": normal(0, 0.3, (3, 13, 1, 1)),
        "first": [0],
        "rest": [-1],
        "flat": [1, -1],
        "fc": normal(0, 0.1, (8, 3 * 16 * 16)),
    }
    nodes = [
        node("Conv", "x w1", "a", pads=[1] * 4),
        node("BatchNormalization", "a gamma beta mean variance", "b"),
        node("PRelu", "b slope", "c"),
        node("Conv", "c w2", "d", pads=[0, 0, 2, 2], group=13),
        node("PRelu", "d slope", "e"),
        node("Conv", "e w3", "f"),
        node("Add", "f x", "g"),
        node("Dropout", "g", "h"),
        node("Shape", "h", "shape"),
        node("Gather", "shape first", "batch"),
        node("Concat", "batch rest", "target", axis=0),
        node("Reshape", "h target", "i"),
        node("Reshape", "i flat", "j"),
        node("Gemm", "j fc", "y", transB=1),
    ]
    return toys.onnx_bytes(nodes, weights, [1, 3, 16, 16], ["y"])


@pytest.mark.parametrize(
    "which",
    [("cpu", "onnxruntime"), ("cpu", "openvino"), ("cpu", "torch"), ("cpu", "numpy"), ("half", "onnxruntime"), *GPU],
    ids=str,
)
def test_a_prepared_graph_in_batches_equals_the_published_one_in_series(which, toy_pack, tmp_path):
    toys.write_model(tmp_path, "embedder", awkward_network(), width=8, crop={"rule": "aligned", "size": 16})
    crops = np.random.default_rng(1).integers(0, 256, (7, 16, 16, 3), np.uint8)
    session = ReferenceEvaluator(awkward_network())  # ONNX's own, since a Jetson has no onnxruntime
    wanted = np.array(
        [session.run(None, {"x": np.float32(crop.transpose(2, 0, 1)[None] / 127.5 - 1)})[0] for crop in crops]
    )
    found = Pipeline(load_pack(toy_pack), opened(which)).run_crops(load_model(tmp_path), crops)
    assert np.abs(found - wanted).max() < (1e-5 if which[0] == "cpu" else 5e-3) * np.abs(wanted).max()


@pytest.mark.parametrize(
    "which", [("cpu", "torch"), ("cpu", "numpy"), ("half", "torch"), ("half", "onnxruntime"), *GPU], ids=str
)
def test_toy_frames_of_changing_sizes_agree(which, toy):
    pipeline = Pipeline(toy.pack, opened(which))
    for picture in (toys.frame(), toys.frame(2, True)[:360].copy(), toys.frame(centres=[]), toys.frame(3)):
        ours, theirs = pipeline.analyze(picture), toy.analyze(picture)
        assert (ours.face is None) == (theirs.face is None)
        if theirs.face is not None:
            assert ours.attack_score == pytest.approx(theirs.attack_score, abs=0.005)
            assert ours.embedding @ theirs.embedding > 0.9999
            assert np.abs(pipeline.align(picture, "") - toy.enroll(picture).crop.astype(int)).max() <= 1


@pytest.mark.parametrize("which", [("cpu", "numpy"), ("half", "torch"), ("half", "onnxruntime"), *GPU], ids=str)
def test_real_scores_stay_within_0_005_of_the_cpus(which, real, data):
    pipeline, reference = Pipeline(real.pack, opened(which)), real.enroll(data / "clips" / "0004_reference.jpg")
    check_agreement(pipeline, real.pipeline)
    pictures = [sample_frame()]
    for clip in ("0004_live.avi", "0004_print.avi", "0006_live.avi"):
        pictures += [frame.data for frame, _ in read_frames(data / "clips" / clip)][::15]
    for picture in pictures:
        ours, theirs = pipeline.analyze(picture), real.analyze(picture)
        assert ours.attack_score == pytest.approx(theirs.attack_score, abs=0.005)
        assert abs((ours.embedding - theirs.embedding) @ reference.embedding) < 0.005
    masked = [side.embed([reference.crop, theirs.crop], Bands(28)) for side in (pipeline, real.pipeline)]
    assert np.abs(np.subtract(*((first * second).sum(axis=1) for first, second in masked))).max() < 0.005


@pytest.mark.parametrize("which", [("cpu", "numpy"), ("half", "torch"), ("half", "onnxruntime"), *GPU], ids=str)
def test_the_embedded_pack_agrees(which, embedded):
    check_agreement(Pipeline(embedded.pack, opened(which)), embedded.pipeline)


@pytest.mark.parametrize(("gain", "cause"), [(1e6, "not finite"), (-1, "differs from the CPU")])
def test_the_probe_refuses_a_network_that_overflows_or_disagrees(toy, toy_pack, tmp_path, monkeypatch, gain, cause):
    monkeypatch.setattr("edgefr.engine.self_check.sample_frame", toys.frame)
    toys.write_model(tmp_path, "embedder", toys.embedder(gain=gain))
    with pytest.raises(edgefr.DeviceError, match=cause):
        check_agreement(Pipeline(load_pack(toy_pack, embedder=tmp_path), opened(("half", "torch"))), toy.pipeline)


def test_a_missing_gpu_never_becomes_the_cpu(monkeypatch):
    monkeypatch.setattr(choose, "gpu_problem", lambda: "no GPU: install a driver")
    with pytest.raises(edgefr.DeviceError, match="install"):
        choose.open_backend("cuda")
    assert choose.open_backend("auto").device.name == "cpu"


def test_the_cpu_runtime_loads_no_torch_and_turns_telemetry_off(toy_pack):
    script = (
        "import edgefr, os, sys; assert 'numpy' not in sys.modules; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1';"
        "edgefr.Verifier('cpu', pack=sys.argv[1]); assert not {'torch', 'cupy', 'matplotlib'} & set(sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", script, toy_pack], env=environment, check=True)


def test_compiled_networks_give_the_same_results(toy):
    pipeline, crop = Pipeline(toy.pack, opened(("cpu", "torch-compiled"))), toy.enroll(toys.frame()).crop
    assert np.allclose(pipeline.embed([crop] * 5), toy.pipeline.embed([crop] * 5), atol=1e-5)
