"""kernels/conv_stack.h against ONNX Runtime on the unchanged graph."""

import threading

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import toys
from edgefr import _native
from edgefr.graph.conv_stack import pack_conv_stack
from edgefr.graph.prepare import prepare
from edgefr.models.manifest import INPUT, load_model
from edgefr.models.pack import load_pack
from edgefr.models.store import read_model
from edgefr.ops.conv_stack import ConvStack, PackedLayers, conv_stack_bytes
from edgefr.ops.device import Host
from toys import node

LANES = [lanes for lanes in (8, 16) if lanes <= _native.conv_stack_lanes]
pytestmark = pytest.mark.skipif(not LANES, reason="needs AVX2")
PLAIN = [(3, 1, 1, 32), (0, 2, 1, 0), (1, 1, 0, 64)]


def network(size, layers, spoil=lambda nodes: None):
    """Each layer is a kernel's size (0 for depthwise), a stride, a pad and the outputs. It ends as SFace does."""
    normal, nodes, weights, channels, side, last = np.random.default_rng(size).normal, [], {}, 3, size, "x"
    for index, (kernel, stride, pad, outputs) in enumerate(layers):
        shape = (outputs, channels, kernel, kernel) if kernel else (channels, 1, 3, 3)
        options = {"strides": [stride] * 2, "pads": [pad] * 4, "group": 1 if kernel else channels}
        if side + 2 * pad >= shape[2]:
            channels, side = shape[0], (side + 2 * pad - shape[2]) // stride + 1
            weights |= {f"w{index}": normal(0, np.prod(shape[1:]) ** -0.5, shape), f"b{index}": normal(size=channels)}
            weights[f"s{index}"] = normal(size=(channels, 1, 1))
            nodes += [node("Conv", f"{last} w{index} b{index}", f"c{index}", **options)]
            nodes += [node("PRelu", f"c{index} s{index}", last := f"p{index}")]
    for name, count in (("n", channels), ("m", 96)):
        weights |= {f"{name}{part}": normal(size=count) ** 2 + 0.5 for part in range(4)}
    weights |= {"fc": normal(0, 0.05, (96, channels * side**2)), "bias": normal(size=96)}
    nodes += [
        node("BatchNormalization", f"{last} n0 n1 n2 n3", "normed"),
        node("Flatten", "normed", "flat"),
        node("Gemm", "flat fc bias", "product", transB=1),
        node("BatchNormalization", "product m0 m1 m2 m3", "y"),
    ]
    spoil(nodes)
    return toys.onnx_bytes(nodes, weights, [1, 3, size, size], ["y"])


def packed(data, size, toy):
    return pack_conv_stack(prepare(data, toy.pack.embedder.manifest), size)


def close(found, wanted):
    return np.abs(found - wanted).max() < 2e-5 * np.abs(wanted).max()


layer = st.tuples(st.sampled_from([0, 1, 1, 2, 3]), st.integers(1, 3), st.integers(0, 2), st.sampled_from([32, 64, 96]))


@settings(max_examples=40)
@given(st.integers(3, 24), st.lists(layer, max_size=4), st.sampled_from(LANES or [0]), st.integers(1, 5))
def test_any_chain_on_any_number_of_threads(toy, size, layers, lanes, threads):
    data, image = network(size, PLAIN[:1] + layers), np.random.default_rng(0).normal(size=(3, size, size)).astype("f4")
    stack = ConvStack(Host(threads), PackedLayers(conv_stack_bytes(*packed(data, size, toy))), lanes)
    together = stack.run(image).copy()
    assert close(together, onnxruntime.InferenceSession(data).run(None, {"x": image[None]})[0][0])
    assert np.array_equal(together, stack.run(image, threads - 1))


def test_it_waits_for_no_busy_thread_and_passes_nan_on(toy):
    host, over, image = Host(2), threading.Event(), np.zeros((3, 16, 16), np.float32)
    stack, results = ConvStack(host, PackedLayers(conv_stack_bytes(*packed(network(16, PLAIN), 16, toy)))), []
    image[1, 8, 8] = np.nan
    host.branches([lambda: (results.append(stack.run(image)), over.set()), over.wait])
    assert np.isnan(results[0]).all()


def shortcut(nodes):
    nodes.insert(2, node("Add", "p0 c0", "sum"))
    nodes[3].input[0] = "sum"


def dilated(nodes):
    nodes[2].attribute.extend(node("Conv", "", "", dilations=[2, 2]).attribute)


@pytest.mark.parametrize(
    ("layers", "spoil"), [(PLAIN, shortcut), (PLAIN, dilated), ([(3, 1, 1, 24)], lambda nodes: None)]
)
def test_anything_else_is_left_to_onnx_runtime(toy, layers, spoil):
    assert packed(network(16, layers, spoil), 16, toy) is None


@pytest.mark.parametrize("count", [1, 2, 7])
def test_the_backend_runs_it_in_batches(toy, tmp_path, count):
    toys.write_model(tmp_path, "embedder", data := network(16, PLAIN), width=96, crop={"rule": "aligned", "size": 16})
    crops, session = (
        np.random.default_rng(1).integers(0, 256, (count, 16, 16, 3), np.uint8),
        onnxruntime.InferenceSession(data),
    )
    wanted = [session.run(None, {"x": np.float32(crop.transpose(2, 0, 1)[None] / 127.5 - 1)})[0] for crop in crops]
    assert close(toy.pipeline.run_crops(load_model(tmp_path), crops), np.array(wanted))


@pytest.mark.parametrize("lanes", LANES)
def test_sface(models, lanes):
    model, image = (
        load_pack(models=models).embedder,
        np.random.default_rng(0).uniform(-1, 1, (3, 112, 112)).astype("f4"),
    )
    graph = prepare(read_model(model), model.manifest)
    wanted = onnxruntime.InferenceSession(graph.serialize()).run(None, {INPUT: image[None]})[0][0]
    assert close(
        ConvStack(Host(2), PackedLayers(conv_stack_bytes(*pack_conv_stack(graph, 112))), lanes).run(image), wanted
    )
