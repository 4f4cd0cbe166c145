"""The rewrites of graphs that shorten a frame on a GPU are exact, and the cache notices when their code changes."""

import collections
import sys

import numpy as np
import onnx
import pytest

import toys
from edgefr.graph.grouping import group_networks
from edgefr.graph.loading import load_graph
from edgefr.graph.precision import to_half, to_int8
from edgefr.graph.prepare import prepare
from edgefr.models.cache import CacheEntry
from edgefr.models.manifest import INPUT, load_model
from edgefr.models.pack import load_pack
from edgefr.models.pairs import ModelPair, grouped
from edgefr.models.store import read_model
from toys import node

onnxruntime = pytest.importorskip("onnxruntime")


def run(graph, planes):
    data = graph if isinstance(graph, bytes) else graph.serialize()
    return onnxruntime.InferenceSession(data).run(None, {INPUT: planes})[0]


def plain(model):
    return prepare(read_model(model), model.manifest)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0, 255, shape).astype(np.float32)


@pytest.mark.parametrize("verifier", ["toy", "embedded", "real"])
def test_merged_heads_give_the_same_cells_in_fewer_steps(request, verifier):
    detector = request.getfixturevalue(verifier).pack.detector
    before, after, planes = plain(detector), load_graph(detector), noise(1, 3, 96, 160)
    assert np.allclose(run(after, planes), run(before, planes), atol=1e-4, rtol=1e-5)
    operators = collections.Counter(item.op for item in after.nodes)
    assert (operators["Transpose"], operators["Sigmoid"], operators["Concat"]) == (3, 1, 2)


def bottlenecks(folder, seed):
    """Shortcut blocks of random widths, some with a gate that the other network may lack."""
    random, nodes, weights = np.random.default_rng(seed), [], {}

    def add(op, *inputs, shapes=(), **attributes):
        name = f"t{len(nodes)}"
        constants = {f"{name}w{index}": random.normal(0, 0.3, shape) for index, shape in enumerate(shapes)}
        weights.update(constants)
        nodes.append(node(op, " ".join([*inputs, *constants]), name, **attributes))
        return name

    trunk = int(random.choice([8, 8, 6]))
    tensor = add("Conv", "x", shapes=[(trunk, 3, 3, 3), (trunk,)])
    for width in random.integers(2, 20, random.integers(1, 4)).tolist():
        inner = add("PRelu", add("Conv", tensor, shapes=[(width, trunk, 1, 1), (width,)]), shapes=[(width, 1, 1)])
        inner = add("Relu", add("Conv", inner, shapes=[(width, 1, 3, 3)], group=width, pads=[1] * 4))
        inner = add("Conv", inner, shapes=[(trunk, width, 1, 1), (trunk,)])
        if random.random() < 0.4:
            gate = add("Conv", add("GlobalAveragePool", inner), shapes=[(trunk, trunk, 1, 1)])
            inner = add("Mul", inner, add("Sigmoid", gate))
        tensor = add("Add", inner, tensor)
    classes = int(random.integers(1, 4))
    last = add("MatMul", add("Flatten", tensor), shapes=[(trunk * 14 * 14, classes)])
    data = toys.onnx_bytes(nodes, weights, [1, 3, 16, 16], [last])
    toys.write_model(folder, "pad", data, last, classes, {"rule": "context", "size": 16})
    return load_model(folder)


@pytest.mark.parametrize("seed", range(25))
def test_any_two_networks_grouped_give_both_results(tmp_path, seed):
    graphs = [plain(bottlenecks(tmp_path / str(side), 2 * seed + side)) for side in (0, 1)]
    planes = noise(2, 6, 16, 16) / 255
    wanted = np.hstack([run(graphs[0], planes[:, :3]), run(graphs[1], planes[:, 3:])])
    together = group_networks(*graphs)
    assert np.abs(run(together, planes) - wanted).max() < 1e-5 * np.abs(wanted).max()
    assert any(item.attributes.get("group") == 2 for item in together.nodes)


def test_the_minifasnets_become_one_network(real):
    (pair,) = grouped(load_pack(pad="minifasnet", models=real.pack.detector.folders[-1]).pad)
    graphs, together, planes = [plain(model) for model in pair.members], load_graph(pair), noise(1, 6, 80, 80)
    wanted = np.hstack([run(graphs[0], planes[:, :3]), run(graphs[1], planes[:, 3:])])
    assert np.abs(run(together, planes) - wanted).max() < 1e-5 * np.abs(wanted).max()
    convolutions = [sum(item.op == "Conv" for item in graph.nodes) for graph in (together, *graphs)]
    assert convolutions[0] == max(convolutions[1:])


def test_other_models_are_not_grouped(toy):
    assert grouped(toy.pack.pad * 2) == list(toy.pack.pad * 2)


def test_int8_runs_depthwise_convolutions_and_prelus_in_float16(tmp_path):
    exact, graph = (plain(bottlenecks(tmp_path, 3)) for _ in range(2))
    to_int8(graph, collections.defaultdict(lambda: 4.0))
    to_half(graph, half_input=False)
    onnx.shape_inference.infer_shapes(graph.serialize(), check_type=True, strict_mode=True)
    rest = [item for item in graph.nodes if item.op == "PRelu" or graph.is_depthwise_conv(item)]
    assert rest and all(graph.weights[item.inputs[1]].dtype == np.float16 for item in rest)
    producers = graph.producers()
    quantized = [item for item in graph.nodes if item.op == "Conv" and item.inputs[1] in producers]
    assert quantized and all(producers[name].op == "DequantizeLinear" for q in quantized for name in q.inputs[:2])
    planes = noise(1, 3, 16, 16) / 255
    assert run(graph, planes) == pytest.approx(run(exact, planes), rel=0.05, abs=0.3)


def test_onnxruntime_gpu_gets_sface_at_an_opset_that_older_releases_cover(real):
    from edgefr.backends.ort_gpu import at_lower_opset

    graph, planes = load_graph(real.pack.embedder, half=True, half_input=False), noise(1, 3, 112, 112)
    lowered = at_lower_opset(graph)
    assert (graph.opset, onnx.load_model_from_string(lowered).opset_import[0].version) == (21, 18)
    assert np.array_equal(run(lowered, planes), run(graph, planes))


def test_a_cache_key_changes_with_the_code_that_it_names(toy, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "builder.py").write_text("FLAGS = 1\n")
    CacheEntry("test", toy.pack.embedder, [], ["builder"]).write(b"built")
    assert CacheEntry("test", toy.pack.embedder, [], ["builder"]).read() == b"built"
    (tmp_path / "builder.py").write_text("FLAGS = 2\n")
    assert CacheEntry("test", toy.pack.embedder, [], ["builder"]).read() is None


def modules_that_run(work):
    names = set()
    sys.setprofile(lambda frame, *_: frame.f_code.co_name != "<module>" and names.add(frame.f_globals.get("__name__")))
    try:
        work()
    finally:
        sys.setprofile(None)
    # These only find a model's file and read its manifest, both of which the key holds.
    readers = {"store", "manifest", "files"}
    return {name for name in names if str(name).startswith("edgefr.") and name.rpartition(".")[2] not in readers}


@pytest.mark.parametrize("builder", ["onnxruntime", "tensorrt_rtx"])
def test_each_builder_names_all_the_code_that_it_runs(toy, tmp_path, builder):
    pytest.importorskip(builder)
    from edgefr.backends import library, trt_engines

    pair = ModelPair.of(*(bottlenecks(tmp_path / str(seed), seed) for seed in (0, 1)))
    if builder == "onnxruntime":
        named, build = library._CODE, library._graph_bytes
        works = [lambda: build(toy.pack.detector, False), lambda: build(toy.pack.embedder, True)]
    else:
        named, engines, shape = trt_engines._CODE, trt_engines.Engines("tensorrt-rtx", True, ""), (1, 6, 16, 16)
        works = [lambda: engines._build(pair, trt_engines.Profile(shape, shape, shape), True)]
    ran = set().union(*map(modules_that_run, works))
    assert len(ran) > 3 and ran <= set(named)


def test_a_turing_gpu_gets_an_engine_of_its_own(toy):
    pytest.importorskip("tensorrt_rtx")
    from edgefr.backends.trt_engines import Engines, profile_for

    model = toy.pack.pad[0]
    profile = profile_for(model, (1, 3, 80, 80))
    turing, ampere, ada = (Engines("tensorrt-rtx", True, "", sm).plan(model, profile) for sm in (75, 86, 89))
    assert ampere == ada != turing
