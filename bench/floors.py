"""The least time that a network can take on this CPU: its multiply-adds, at the rate of a large float32 product."""

from __future__ import annotations

import functools
import math
import os
import subprocess
import sys

from edgefr.backends.choose import default_threads
from edgefr.models.manifest import Model
from edgefr.models.pack import Pack
from edgefr.models.store import read_model


@functools.cache
def _per_millisecond() -> float:
    """One core's best rate, times the cores."""
    timing = "min(timeit.repeat(lambda: a @ a, number=1, repeat=20))"
    code = f"import numpy, timeit; a = numpy.ones((1024, 1024), 'f4'); print({timing})"
    seconds = float(
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    )
    return default_threads() * 1024**3 / seconds / 1000


@functools.cache
def network(model: Model, height: int = 0, width: int = 0) -> float:
    """In milliseconds."""
    import onnx

    from edgefr.models.prepare import prepare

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
