"""kernels/network against ONNX Runtime on the unchanged graph, on every instruction set."""

import copy
import functools
import math

import numpy as np
import onnxruntime
import pytest

import toys
from edgefr.graph.graph import Graph
from edgefr.graph.loading import load_graph
from edgefr.graph.lowering import lower
from edgefr.graph.packed import PackedNetwork
from edgefr.graph.packing import pack
from edgefr.graph.prepare import prepare
from edgefr.graph.tensors import NotSupportedError
from edgefr.models.manifest import INPUT
from edgefr.models.pack import load_pack
from edgefr.ops.host import Host
from edgefr.ops.network import NetworkRunner
from random_graphs import random_graph
from toys import node

PLAIN = [("dense", 3, 1, 1, 32), ("depthwise", 3, 2, 1, 0), ("dense", 1, 1, 0, 64)]
# Large enough for products in int8, and for tensors that are made a stripe at a time.
LARGE = [("dense", 3, 1, 1, 40), ("depthwise", 3, 1, 1, 0), ("dense", 1, 1, 0, 64), ("pool", 0, 0, 0, 0)]
TOLERANCE = {"fp32": 2e-5, "int16": 2e-3, "int8": 6e-2}  # of the largest output


def network(size, layers, spoil=lambda nodes, weights: None):
    """Each layer is a kind, a kernel's size, a stride, a pad and the outputs. It ends as SFace does."""
    normal, nodes, weights, channels, side, last = np.random.default_rng(size).normal, [], {}, 3, size, "x"

    def conv(source, name, shape, **options):
        weights[f"{name}w"], weights[f"{name}b"] = normal(0, np.prod(shape[1:]) ** -0.5, shape), normal(size=shape[0])
        nodes.append(node("Conv", f"{source} {name}w {name}b", name, **options))

    for index, (kind, kernel, stride, pad, outputs) in enumerate(layers):
        made = f"c{index}"
        if kind in ("dense", "depthwise") and side + 2 * pad >= kernel:
            shape = (outputs, channels, kernel, kernel) if kind == "dense" else (channels, 1, kernel, kernel)
            conv(last, made, shape, strides=[stride] * 2, pads=[pad] * 4, group=1 if kind == "dense" else channels)
            channels, side = shape[0], (side + 2 * pad - kernel) // stride + 1
        elif kind == "pool" and side > 1:
            nodes.append(node("MaxPool", last, made, kernel_shape=[2, 2], strides=[2, 2]))
            side //= 2
        elif kind == "gate":
            nodes.append(node("GlobalAveragePool", last, f"m{made}"))
            conv(f"m{made}", f"g{made}", (channels, channels, 1, 1))
            nodes += [node("Sigmoid", f"g{made}", f"s{made}"), node("Mul", f"{last} s{made}", made)]
        else:
            conv(last, f"r{made}", (channels, channels, 1, 1))
            nodes.append(node("Add", f"{last} r{made}" if pad else f"r{made} {last}", made))
        weights[f"s{index}"] = normal(size=(channels, 1, 1))
        nodes.append(node("PRelu", f"{made} s{index}", last := f"p{index}"))
    for name, count in (("n", channels), ("m", 90)):
        weights |= {f"{name}{part}": normal(size=count) ** 2 + 0.5 for part in range(4)}
    weights |= {"fc": normal(0, 0.05, (90, channels * side**2)), "bias": normal(size=90)}
    nodes += [
        node("BatchNormalization", f"{last} n0 n1 n2 n3", "normed"),
        node("Flatten", "normed", "flat"),
        node("Gemm", "flat fc bias", "product", transB=1),
        node("BatchNormalization", "product m0 m1 m2 m3", "y"),
    ]
    spoil(nodes, weights)
    return toys.onnx_bytes(nodes, weights, [1, 3, size, size], ["y"])


def packed(graph, shape, precision):
    return PackedNetwork(pack(lower(copy.deepcopy(graph), shape), math.prod(shape), precision))


def run(network, image, host):
    source, target = host.buffer((1, *image.shape), np.float32), host.buffer((1, network.header.output), np.float32)
    source.array[0], runner = image, NetworkRunner(host, network, source, target)
    host._memory[:] = 255  # NaN, as an earlier network may leave
    if hasattr(host, "show"):
        host.show(network.steps, network.constants)
    runner.enqueue(0)
    return target.array[0]


def reference(graph, image):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 3
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph.serialize(), options).run(None, {INPUT: image[None]})[0][0]


def error(found, wanted):
    return np.abs(found - wanted).max() / max(np.abs(wanted).max(), 0.1)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def embedder_graph(toy, size, layers, *spoil):
    return prepare(network(size, layers, *spoil), toy.pack.embedder.manifest)


@functools.cache
def random_case(seed):
    graph, shape = random_graph(seed)
    networks = {precision: packed(graph, shape, precision) for precision in ("fp32", "int16")}
    return networks, noise(*shape), reference(graph, noise(*shape))


def test_random_graphs_on_any_number_of_threads(hosts):
    for seed in range(60 if hosts.emulated else 600):
        networks, image, wanted = random_case(seed)
        for precision, each in networks.items():
            found = run(each, image, hosts())
            assert error(found, wanted) < TOLERANCE[precision], (seed, precision)
        assert np.array_equal(found, run(each, image, hosts(2 + seed % 4))), seed


@pytest.mark.parametrize(
    "last", [("dense", 3, 2, 1, 103), ("depthwise", 5, 3, 0, 0), ("shortcut", 0, 0, 0, 0), ("gate", 0, 0, 0, 0)]
)
def test_large_layers_on_any_number_of_threads(hosts, toy, last):
    graph, image = embedder_graph(toy, 61, [*LARGE[:3], last, *LARGE[3:] * 2]), noise(3, 61, 61)
    wanted, errors = reference(graph, image), []
    for precision in hosts.precisions:
        each = packed(graph, image.shape, precision)
        errors.append(error(found := run(each, image, hosts()), wanted))
        assert each.header.stripes and errors[-1] < TOLERANCE[precision]
        assert np.array_equal(found, run(each, image, hosts(3)))
    assert errors == sorted(set(errors))  # so each precision did run


def test_a_padded_convolution_after_a_global_pooling_and_a_broadcast_sum(hosts):
    graph, image = Graph([], {"w": noise(20, 3, 3, 3), "v": noise(20, 3, 1, 1)}, 17, ("", "")), noise(3, 3, 3)
    spread = graph.append("Conv", [graph.append("GlobalAveragePool", [INPUT]), "w"], pads=[2] * 4)
    graph.set_output(
        graph.append("Add", [spread, graph.append("GlobalAveragePool", [graph.append("Conv", [INPUT, "v"])])])
    )
    assert error(run(packed(graph, image.shape, "fp32"), image, hosts()), reference(graph, image)) < TOLERANCE["fp32"]


def alike(nodes, weights):
    """Every product has the same sign and size, which gives the largest sums that there can be."""
    for name in ("c0w", "c1w", "c2w"):
        weights[name] = np.ones_like(weights[name])


def lopsided(nodes, weights):
    """One channel is a million times the others, and the next weights undo that."""
    weights["c1w"][0] *= 1e6
    weights["c1b"][0] *= 1e6
    weights["c2w"][:, 0] /= 1e6


@pytest.mark.parametrize("spoil", [alike, lopsided])
def test_whole_numbers_neither_saturate_nor_depend_on_scale(hosts, toy, spoil):
    graph = embedder_graph(toy, 8, [("dense", 3, 1, 1, 1024), *PLAIN[1:]], spoil)
    for precision in hosts.precisions[1:]:
        each = packed(graph, (3, 8, 8), precision)
        for level in (0, 1e-9, 1, 1e9):
            image = np.full((3, 8, 8), level, np.float32)
            assert error(run(each, image, hosts()), reference(graph, image)) < TOLERANCE[precision]


def test_what_is_not_finite_reaches_the_output(hosts, toy):
    graph = embedder_graph(toy, 24, LARGE)
    for precision in hosts.precisions:
        each = packed(graph, (3, 24, 24), precision)
        for value in (np.nan, -np.nan, np.inf, -np.inf):
            image = noise(3, 24, 24)
            image[1, 8, 8] = value
            assert not np.isfinite(run(each, image, hosts())).any()


def test_nan_passes_through_every_operator(hosts):
    for seed in range(20 if hosts.emulated else 300):
        networks, image, _ = random_case(seed)
        graph, spoilt = random_graph(seed)[0], np.full_like(image, np.nan)
        depends = reference(graph, image) != reference(graph, 3 * image[::-1] + 1)
        assert np.isnan(run(networks["int16"], spoilt, hosts())[depends]).all(), seed


def flatten_as_torch_does(nodes, weights):
    weights |= {"first": [0], "rest": [-1]}
    nodes[-3:-2] = [
        node("Shape", "x", "shape"),
        node("Gather", "shape first", "batch"),
        node("Concat", "batch rest", "target", axis=0),
        node("Reshape", "normed target", "flat"),
    ]


def test_a_flatten_may_be_written_with_shapes(toy):
    graph, image = embedder_graph(toy, 8, PLAIN, flatten_as_torch_does), noise(3, 8, 8)
    assert error(run(packed(graph, image.shape, "fp32"), image, Host()), reference(graph, image)) < TOLERANCE["fp32"]


def dilated(nodes, weights):
    nodes[2].attribute.extend(node("Conv", "", "", dilations=[2, 2]).attribute)


def other_activation(nodes, weights):
    nodes[1] = node("Tanh", "c0", "p0")


def unknown_attribute(nodes, weights):
    nodes[0].attribute.extend(node("Conv", "", "", from_a_later_opset=1).attribute)


def too_few_weights(nodes, weights):
    weights["fc"] = weights["fc"][:, 1:]


@pytest.mark.parametrize("spoil", [dilated, other_activation, unknown_attribute, too_few_weights])
def test_other_networks_are_left_to_the_library(toy, spoil):
    with pytest.raises(NotSupportedError):
        lower(embedder_graph(toy, 16, PLAIN, spoil), (3, 16, 16))


@functools.lru_cache(1)
def real_graphs(pack, models):
    """Each network of the pack, with a face as its input and what that gives."""
    import edgefr
    from edgefr.engine.self_check import sample_frame

    verifier = edgefr.Verifier("cpu", pack=pack, models=models)
    frame, found = verifier.analyze(sample_frame()), []
    pictures = (sample_frame()[:256, 200:520], frame.crop, *frame.pad_crops)
    for model, picture in zip(verifier.pack.models, pictures, strict=True):
        spec, graph = model.manifest.input, load_graph(model)
        image = (picture[..., :: -1 if spec.colour == "rgb" else 1] - np.float32(spec.mean)) / np.float32(spec.std)
        image = np.ascontiguousarray(image.transpose(2, 0, 1))
        found.append((model, graph, image, reference(graph, image)))
    return found


def assert_runs_as_shipped(hosts, cases):
    """An emulator gets only what a frame runs, since the rest takes it minutes."""
    for model, graph, image, wanted in cases:
        precisions = hosts.precisions[-1:] if hosts.emulated else hosts.precisions
        for precision in ["fp32"] if model.manifest.role == "detector" else precisions:
            found = run(packed(graph, image.shape, precision), image, hosts(2))
            assert error(found, wanted) < TOLERANCE[precision], (model.manifest.name, precision)


def test_the_embedded_packs_networks(hosts):
    assert_runs_as_shipped(hosts, real_graphs("embedded", None))


def test_the_standard_packs_networks(hosts, models, standard):
    assert_runs_as_shipped(hosts, real_graphs("standard", models))


def test_the_maps_and_components_of_lmfd():
    (model,) = load_pack("embedded").pad
    for view in model.views().values():
        graph, image = load_graph(view), noise(3, model.crop.size, model.crop.size)
        found = run(packed(graph, image.shape, "fp32"), image, Host())
        assert error(found, reference(graph, image)) < TOLERANCE["fp32"]
