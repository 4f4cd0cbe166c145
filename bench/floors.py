"""The least time that a network can take on this CPU: its multiply-adds, at the rate of a large float32 product."""

from __future__ import annotations

import functools
import math
import timeit

import numpy as np

from edgefr.backends.choose import default_threads
from edgefr.models.manifest import Model
from edgefr.models.pack import Pack
from edgefr.models.store import read_model


@functools.cache
def _per_millisecond() -> float:
    """One core's best rate, on a product that fits its cache, times the cores."""
    import onnx.parser
    import onnxruntime as ort

    text = """<ir_version: 8, opset_import: ["" : 17]>
        g (float[784, 256] x) => (float[784, 256] y) { y = MatMul(x, w) }"""
    model, options = onnx.parser.parse_model(text), ort.SessionOptions()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((256, 256), np.float32), "w"))
    options.intra_op_num_threads = 1
    session, feed = ort.InferenceSession(model.SerializeToString(), options), {"x": np.ones((784, 256), np.float32)}
    seconds = min(timeit.repeat(lambda: session.run(None, feed), number=1, repeat=500))
    return default_threads() * 784 * 256**2 / seconds / 1000


@functools.cache
def network(model: Model, height: int = 0, width: int = 0) -> float:
    """In milliseconds."""
    import onnx

    from edgefr.graph.prepare import prepare

    graph = prepare(read_model(model), model.manifest)
    data = graph.serialize((1, 3, height or model.crop.size, width or model.crop.size))
    values = onnx.shape_inference.infer_shapes(onnx.load_model_from_string(data)).graph.value_info
    places = {
        value.name: math.prod(axis.dim_value for axis in value.type.tensor_type.shape.dim[2:]) for value in values
    }
    products = [
        node for node in graph.nodes if node.op in ("Conv", "Gemm", "MatMul") and node.inputs[1] in graph.weights
    ]
    return (
        sum(graph.weights[node.inputs[1]].size * places.get(node.outputs[0], 1) for node in products)
        / _per_millisecond()
    )


def frame(pack: Pack, width: int, height: int) -> float:
    return network(pack.detector, 32 * math.ceil(10 * height / width), 320) + sum(
        map(network, (pack.embedder, *pack.pad))
    )
