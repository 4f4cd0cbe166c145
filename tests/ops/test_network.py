"""kernels/conv_net.h against ONNX Runtime on the unchanged graph."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from edgefr.graph.fusing import NotSupportedError, fuse
from edgefr.ops.conv_net import ConvNet
from hypothesis import given, settings
from hypothesis import strategies as st

import edgefr
import toys
from edgefr import _native
from edgefr.backends.native import NativeRunner
from edgefr.graph.loading import load_graph
from edgefr.graph.packed import PackedNet
from edgefr.graph.packing import pack
from edgefr.graph.prepare import prepare
from edgefr.models.manifest import INPUT, load_model
from edgefr.models.pack import load_pack
from edgefr.ops.host import Host
from toys import node

pytestmark = pytest.mark.skipif(not _native.vector_level, reason="needs AVX2")
PLAIN = [("dense", 3, 1, 1, 32), ("depthwise", 3, 2, 1, 0), ("dense", 1, 1, 0, 64)]
TOLERANCE = {False: 2e-5, True: 2e-3}  # of the largest output: in float32, and narrowed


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


def run(graph, image, narrow=True, host=None, wide=False):
    net = ConvNet(host or Host(), PackedNet(pack(fuse(graph), narrow)), *image.shape[1:], wide)
    result = np.empty(net.output_size, np.float32)
    net.run(image.ctypes.data, result.ctypes.data)
    return result


def error(found, graph, image):
    wanted = onnxruntime.InferenceSession(graph.serialize()).run(None, {INPUT: image[None]})[0][0]
    return np.abs(found - wanted).max() / np.abs(wanted).max()


def noise(height, width):
    return np.random.default_rng(0).normal(size=(3, height, width)).astype(np.float32)


kinds = st.sampled_from(["dense", "dense", "depthwise", "depthwise", "pool", "gate", "shortcut"])
layer = st.tuples(
    kinds, st.sampled_from([1, 1, 2, 3, 3]), st.integers(1, 3), st.integers(0, 2), st.sampled_from([13, 32, 64, 103])
)


@settings(max_examples=60)
@given(st.integers(3, 24), layer, st.lists(layer, max_size=5), st.booleans(), st.integers(2, 5))
def test_any_network_on_any_number_of_threads(toy, size, first, layers, narrow, threads):
    graph = prepare(network(size, [("dense", *first[1:]), *layers]), toy.pack.embedder.manifest)
    alone = run(graph, image := noise(size, size), narrow)
    assert error(alone, graph, image) < TOLERANCE[narrow]
    assert np.array_equal(alone, run(graph, image, narrow, Host(threads, crewed=True), _native.vector_level > 1))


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
@pytest.mark.parametrize("level", [0, 1e-9, 1, 1e9])
def test_int16_neither_saturates_nor_depends_on_scale(toy, spoil, level):
    graph = prepare(network(8, [("dense", 3, 1, 1, 1024), *PLAIN[1:]], spoil), toy.pack.embedder.manifest)
    image = np.full((3, 8, 8), level, np.float32)
    assert error(run(graph, image), graph, image) < TOLERANCE[True]


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_reaches_the_output(toy, narrow, value):
    graph, image = prepare(network(16, [*PLAIN, ("pool", 0, 0, 0, 0)]), toy.pack.embedder.manifest), noise(16, 16)
    image[1, 8, 8] = value
    assert not np.isfinite(run(graph, image, narrow)).any()


def flatten_as_torch_does(nodes, weights):
    weights |= {"first": [0], "rest": [-1]}
    nodes[-3:-2] = [
        node("Shape", "x", "shape"),
        node("Gather", "shape first", "batch"),
        node("Concat", "batch rest", "target", axis=0),
        node("Reshape", "normed target", "flat"),
    ]


def test_a_flatten_may_be_written_with_shapes(toy):
    graph, image = prepare(network(8, PLAIN, flatten_as_torch_does), toy.pack.embedder.manifest), noise(8, 8)
    assert error(run(graph, image, narrow=False), graph, image) < TOLERANCE[False]


def dilated(nodes, weights):
    nodes[2].attribute.extend(node("Conv", "", "", dilations=[2, 2]).attribute)


def other_activation(nodes, weights):
    nodes[1] = node("Tanh", "c0", "p0")


@pytest.mark.parametrize("spoil", [dilated, other_activation])
def test_other_networks_are_left_to_the_library(toy, spoil):
    with pytest.raises(NotSupportedError):
        fuse(prepare(network(16, PLAIN, spoil), toy.pack.embedder.manifest))


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    toys.write_model(folder, "embedder", network(16, PLAIN), width=90, crop={"rule": "aligned", "size": 16})
    return load_model(folder)


CROPS = np.random.default_rng(1).integers(0, 256, (7, 16, 16, 3), np.uint8)


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_the_backend_runs_batches_at_its_precision(toy_pack, small_model, precision):
    native, library = (
        edgefr.Verifier("cpu", pack=toy_pack, backend=name, precision=precision, threads=3)
        for name in ("native", "onnxruntime")
    )
    found, wanted = (verifier.pipeline.run_crops(small_model, CROPS) for verifier in (native, library))
    assert ("int16" in native.backend) == (precision == "auto")
    largest = np.abs(found - wanted).max() / np.abs(wanted).max()
    assert TOLERANCE[False] < largest < TOLERANCE[True] if precision == "auto" else largest < TOLERANCE[False]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_crew_serves_many_callers_survives_a_fork_and_ends(toy):
    graph, image = prepare(network(24, PLAIN), toy.pack.embedder.manifest), noise(24, 24)
    host, wanted, before = Host(3, crewed=True), run(graph, image), set(os.listdir("/proc/self/task"))  # noqa: PTH208

    def same(_=None):
        return np.array_equal(run(graph, image, host=host.new_stream()), wanted)

    def in_the_child():
        assert same()
        host.close()

    assert same()
    crew = set(os.listdir("/proc/self/task")) - before  # noqa: PTH208
    with ThreadPoolExecutor(4) as pool:
        assert len(crew) == 2 and all(pool.map(same, range(16)))
    (child := multiprocessing.get_context("fork").Process(target=in_the_child, daemon=True)).start()
    child.join(60)
    host.close()
    assert child.exitcode == 0 and not crew & set(os.listdir("/proc/self/task")) and same()  # noqa: PTH208


def test_a_detector_at_any_size():
    graph = load_graph(load_pack("embedded").detector)
    for image in (noise(32, 32), noise(96, 160)):
        assert error(run(graph, image, narrow=False), graph, image) < TOLERANCE[False]


def test_every_network_of_a_standard_frame_runs_in_the_kernel_by_default(models):
    verifier = edgefr.Verifier("cpu", models=models, pad="minifasnet")
    backend = verifier.pipeline.backend
    for model in verifier.pack.models:
        detector, graph = model.manifest.role == "detector", load_graph(model)
        image = noise(64, 96) if detector else noise(model.crop.size, model.crop.size)
        source = backend.device.buffer((1, *image.shape), np.float32)
        target = backend.device.buffer((1, 126 * 16 if detector else model.manifest.output.width), np.float32)
        source.array[0], runner = image, backend.runner(model, source, target)
        runner.enqueue(0)
        assert isinstance(runner, NativeRunner) and error(target.array[0], graph, image) < TOLERANCE[not detector]
