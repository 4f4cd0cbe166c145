"""Precision, TensorRT engines, onnxruntime-gpu, the choice of backend, and `doctor`."""

import json
import logging
import subprocess
import sys
from importlib import metadata

import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.requirements import Requirement

import edgefr
import toys
from edgefr.backends import choose
from edgefr.backends.ort_gpu import BoundRunner, cuda_session
from edgefr.backends.trt_engines import Engines, pack_profiles, profile_for
from edgefr.core.bands import Bands
from edgefr.graph.loading import load_graph
from edgefr.graph.prepare import prepare
from edgefr.models.manifest import load_model
from edgefr.models.pack import load_pack
from edgefr.models.store import read_model
from edgefr.ops.host import Host
from edgefr.tools.doctor import system
from edgefr.tools.doctor.checks import check_kernels
from engines import assert_engines_build
from faults import FaultyBackend
from toys import node


@pytest.fixture
def wide(tmp_path):
    """Three dense convolutions, and a batch norm whose variance float16 cannot hold."""
    normal = np.random.default_rng(0).normal
    weights = {
        "w1": normal(0, 60, (16, 3, 3, 3)),
        "w2": normal(0, 0.1, (16, 16, 3, 3)),
        "w3": normal(0, 0.1, (16, 16, 3, 3)),
    }
    weights |= {
        "one": np.ones(16),
        "zero": np.zeros(16),
        "variance": np.full(16, 1e5),
        "fc": normal(0, 1, (16 * 4 * 4, 64)),
    }
    nodes = [
        node("Conv", "x w1", "a", strides=[4, 4]),
        node("Relu", "a", "b"),
        node("BatchNormalization", "b one zero zero variance", "c"),
        node("Conv", "c w2", "d", strides=[3, 3]),
        node("Conv", "d w3", "e", strides=[2, 2]),
        node("Flatten", "e", "f"),
        node("MatMul", "f fc", "y"),
    ]
    toys.write_model(
        tmp_path / "wide", "embedder", toys.onnx_bytes(nodes, weights, [1, 3, 112, 112], ["y"]), threshold=0.9
    )
    return tmp_path / "wide"


def test_half_keeps_the_sensitive_parts_in_float32(wide, toy_pack):
    model = load_model(wide)
    graph = load_graph(model, half=True)
    onnx.shape_inference.infer_shapes(graph.serialize(), check_type=True, strict_mode=True)
    types = {item.op: graph.weights[item.inputs[1]].dtype for item in graph.nodes if item.op in ("Conv", "MatMul")}
    assert types == {"Conv": np.float16, "MatMul": np.float32}
    half, full = (edgefr.Verifier("cpu", pack=toy_pack, embedder=wide, precision=name) for name in ("fp16", "fp32"))
    difference = np.abs(half.analyze(toys.frame()).embedding - full.analyze(toys.frame()).embedding).max()
    assert 0 < difference < 1e-3 and "fp16" in half.backend


@pytest.fixture
def int8(cli, wide, toy_pack, photos, tmp_path):
    status, _, err = cli(
        "quantize", photos, "-o", tmp_path / "int8", "--only", "embedder", "--pack", toy_pack, "--embedder", wide
    )
    assert status == 0, err
    return tmp_path / "int8"


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_int8_is_symmetric_close_and_uncalibrated(int8, wide, toy_pack, backend):
    pytest.importorskip(backend)
    verifier = edgefr.Verifier("cpu", pack=int8, backend=backend)
    model = verifier.pack.embedder
    graph = prepare(read_model(model), model.manifest, keep_int8=True)
    zeros = [graph.weights[item.inputs[2]] for item in graph.nodes if item.op.endswith("uantizeLinear")]
    assert len(zeros) == 6 and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    exact = edgefr.Verifier("cpu", pack=toy_pack, embedder=wide).analyze(toys.frame(50)).embedding
    assert 0.999 < verifier.analyze(toys.frame(50)).embedding @ exact < 1 - 1e-6
    assert (verifier.pack.match_threshold, verifier.pack.attack_threshold) == (None, 0.5)


def test_engines_build_for_the_toys(int8):
    assert_engines_build(*load_pack(int8).models)


def test_engines_build_for_every_shipped_network(models):
    pack = load_pack(pad=["minifasnet", "lmfd-edge"], models=models)
    assert_engines_build(*pack.models, load_model("espressif-mbf", models=models), int8=True)


def test_the_engine_of_the_standard_packs_slow_pad_builds(standard):
    pytest.importorskip("tensorrt_rtx")
    (model,) = standard.pack.slow_pad
    assert (
        Engines("tensorrt-rtx", True, "").plan(model, profile_for(model, (1, 3, *[model.crop.size] * 2)))[1:4] == b"trt"
    )


def test_engines_build_for_the_embedded_pack():
    assert_engines_build(*load_pack("embedded").models[:2])


def test_the_profiles_that_are_built_ahead_serve_every_default_shape():
    pack = load_pack()
    built = set(pack_profiles(pack, Bands(1)))
    shapes = [
        (pack.detector, (1, 3, *sides)) for sides in ((256, 320), (320, 32), (192, 192), (640, 640), (1280, 1280))
    ]
    shapes += [(pack.embedder, (batch, 3, 112, 112)) for batch in (1, 11, 22, 32, 34, 64)]
    for model, shape in shapes + [(pad, (batch, 3, 80, 80)) for pad in pack.quick_pad for batch in (1, 9, 58)]:
        profile = profile_for(model, shape)
        assert (model, profile) in built
        assert np.all(np.diff([profile.least, shape, profile.most], axis=0) >= 0)
        assert np.all(np.diff([profile.least, profile.usual, profile.most], axis=0) >= 0)


def test_the_engine_cache(toy_pack, tmp_path, monkeypatch, caplog):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setenv("EDGEFR_CACHE", str(tmp_path))
    command = [sys.executable, "-m", "edgefr", "build", "--backend", "tensorrt-rtx", "--pack", toy_pack, "--json"]
    both = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert [len(json.loads(process.communicate()[0])["engines"]) for process in both] == [6, 6]
    entries, model = list((tmp_path / "engines").iterdir()), load_pack(toy_pack).embedder
    assert len(entries) == 6

    def builds(half=True, version=None):
        caplog.clear()
        with monkeypatch.context() as patch:
            if version:
                patch.setattr("tensorrt_rtx.__version__", version)
            Engines("tensorrt-rtx", half, "").plan(model, profile_for(model, (1, 3, 112, 112)))
        return "building" in caplog.text

    assert [builds(), builds(half=False), builds(version="1.0"), builds()] == [False, True, True, False]
    for path in entries:
        path.write_bytes(path.read_bytes()[:-9])
    assert [builds(), builds()] == [True, False]


def test_build_says_when_it_cannot_store(cli, toy_pack, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setenv("EDGEFR_CACHE", str(toy_pack / "pack.json"))
    assert cli("build", "--backend", "tensorrt-rtx", "--pack", toy_pack)[0] == 2


def test_io_binding_reads_and_writes_by_address(toy):
    model, host = toy.pack.embedder, Host()
    source, target = host.buffer((3, 3, 112, 112), np.float32), host.buffer((3, 64), np.float32)
    runner = BoundRunner(
        onnxruntime.InferenceSession(prepare(read_model(model), model.manifest).serialize()), "cpu", 0, source, target
    )
    for seed in (0, 1):
        crops = np.random.default_rng(seed).uniform(0, 255, (3, 112, 112, 3))
        source.host[...] = crops.transpose(0, 3, 1, 2) / 127.5 - 1
        runner.enqueue(0)
        assert np.allclose(target.host, toys.embed(crops), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.skipif(not choose.gpu_problem(), reason="needs a machine where CUDA fails")
def test_onnxruntime_gpu_never_becomes_the_cpu(toy):
    with pytest.raises(edgefr.EdgefrError, match=r"CUDA|CPU EP"):
        cuda_session(toy.pack.embedder, True, 0, 1)


@pytest.mark.parametrize(
    ("installed", "chosen"),
    [
        (["torch", "tensorrt"], ("cuda", "tensorrt")),
        (["onnxruntime", "torch"], ("cuda", "torch")),
        ([], ("cpu", "native")),
    ],
)
def test_auto_takes_the_first_installed_backend_and_hints_at_an_idle_gpu(monkeypatch, caplog, installed, chosen):
    monkeypatch.setattr(
        choose, "backend_problem", lambda place, name: None if place == "cpu" or name in installed else "no"
    )
    monkeypatch.setattr(choose, "gpu_problem", lambda: None)
    monkeypatch.setattr(choose, "has_gpu_driver", lambda: True)
    with caplog.at_level(logging.WARNING, "edgefr"):
        assert choose.choose() == chosen
    assert ("`tensorrt` or `torch` extra" in caplog.text) == (not installed)


def test_doctor_fails_on_the_first_backend_if_it_is_wrong(cli, toy_pack, monkeypatch):
    monkeypatch.setattr("edgefr.engine.self_check.sample_frame", toys.frame)
    words, name = ["doctor", "--pack", toy_pack, "--device", "cpu", "--backend", "auto"], choose.choose("cpu")[1]
    status, out, _ = cli(*words, "--json")
    assert (status, out["problems"], out["checks"][-1]["name"]) == (0, [], f"backend {name} (cpu)")

    def with_a_wrong_embedder(place, name):
        backend = FaultyBackend(choose.open_backend(place, name))
        if name != "numpy":
            backend.fault = lambda model, output: model.manifest.role == "embedder" and np.negative(output, out=output)
        return backend

    monkeypatch.setattr("edgefr.tools.doctor.checks.open_backend", with_a_wrong_embedder)
    status, _, err = cli(*words)
    assert status == 2 and f"{name} (cpu): it disagrees" in err


@pytest.mark.parametrize("kernel", ["letterbox", "glance", "choose_face", "white_balance", "crop"])
def test_doctor_fails_on_a_cpu_kernel_whose_result_is_finite_but_wrong(kernel):
    class Skipping(Host):
        def launch(self, operation, parameters):
            if operation != kernel:
                super().launch(operation, parameters)

    assert all(check.passed for check in check_kernels("cpu", Host))
    assert not {check.name: check.passed for check in check_kernels("cpu", Skipping)}[f"kernel {kernel} (cpu)"]


def test_doctor_downloads_nothing(cli, monkeypatch):
    monkeypatch.setattr("edgefr.models.store._download", pytest.fail)
    status, out, _ = cli("doctor", "--json")
    assert status == 0 and "models pull" in out["notes"][0]


def test_clashing_packages():
    found = system.clashes(["onnxruntime", "onnxruntime-gpu", "opencv-python-headless", "cupy-cuda12x", "cupy-cuda13x"])
    assert [text.partition(" overwrite")[0] for text in found] == [
        "onnxruntime and onnxruntime-gpu",
        "cupy-cuda12x and cupy-cuda13x",
    ]


def test_a_jetson_is_recognised(tmp_path, monkeypatch):
    assert system.jetson(tmp_path) == {}
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc" / "nv_tegra_release").write_text("# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n")
    monkeypatch.setattr(system, "_output", lambda *command: "NV Power Mode: 25W\n1" if "nvpmodel" in command else "")
    assert system.jetson(tmp_path) == {
        "board": "unknown",
        "jetson_linux": "36.4.3",
        "jetpack": "6",
        "power_mode": "25W",
    }


@pytest.mark.parametrize(("python", "cupy"), [("3.10", "cupy-cuda12x"), ("3.12", "cupy-cuda13x")])
def test_an_install_on_a_jetson_leaves_its_own_packages_alone(python, cupy):
    machines = [
        {"platform_release": "5.15.148-tegra", "python_version": python, "extra": name} for name in ("tensorrt", "cuda")
    ]
    requirements = map(Requirement, metadata.requires("edgefr"))
    wanted = [item for item in requirements if not item.marker or any(map(item.marker.evaluate, machines))]
    assert [item.name for item in wanted if item.name.startswith(("opencv", "onnxruntime", "tensorrt", "cupy"))] == [
        cupy
    ]
    assert not all("2.0" in item.specifier for item in wanted if item.name == "numpy")
