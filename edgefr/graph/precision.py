"""Precision, written into the graph itself, which is the one way that TensorRT 10.3 and 11 share."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from edgefr.graph.graph import Graph, Node
from edgefr.models.manifest import INPUT, OUTPUT

# The rest stay in float32: matrix products and reductions sum thousands of terms, which overflow or
# lose their small ones, and a transform's high bands would be the low ones' rounding error.
_HALF_OPERATORS = frozenset(
    "Add BatchNormalization Clip Concat Conv HardSigmoid HardSwish LeakyRelu MaxPool Mul PRelu Relu Sigmoid".split()  # noqa: SIM905
)
_HALF_MAX = float(np.finfo(np.float16).max)


def is_quantized(graph: Graph) -> bool:
    return any(node.op == "QuantizeLinear" for node in graph.nodes)


def _int8_convolutions(graph: Graph) -> set[Node]:
    dequantized = {node.outputs[0] for node in graph.nodes if node.op == "DequantizeLinear"}
    return {node for node in graph.nodes if node.op == "Conv" and node.inputs[0] in dequantized}


def _integer_tensors(graph: Graph) -> set[str]:
    """Shapes, and what is computed from them alone."""
    found = {name for name, value in graph.weights.items() if value.dtype.kind != "f"} | {""}
    for node in graph.nodes:
        if node.op == "Cast":
            integer = node.attributes["to"] not in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
        else:
            integer = node.op == "Shape" or found.issuperset(node.inputs)
        if integer:
            found.update(node.outputs)
    return found


def _fold_statistics(graph: Graph, node: Node) -> None:
    """A batch norm's variance can be far outside float16's range, where its overall scale is not."""
    scale, shift = graph.norm_affine(node)
    values = (scale, shift, np.zeros_like(scale), np.full_like(scale, 1 - 2**-10))
    node.inputs[1:] = [graph.add_weight(node.outputs[0], value.astype(np.float32)) for value in values]
    node.attributes["epsilon"] = 2**-10


def to_half(graph: Graph, half_input: bool, half_products: bool = False) -> None:
    """Convolutions and what lies between them become float16, with casts at the borders. The output stays float32.

    With `half_products`, so do matrix products, for a runtime that has none in float32.
    In an int8 graph, Q/DQ nodes and the convolutions that they feed stay float32: TensorRT makes int8 layers of
    those, and Q/DQ takes float16 only from opset 19.
    """
    operators = _HALF_OPERATORS | {"Gemm", "MatMul"} if half_products else _HALF_OPERATORS
    in_int8 = _int8_convolutions(graph)
    integers, nodes = _integer_tensors(graph), list[Node]()
    halves = {INPUT} if half_input else set()
    graph.input_type = TensorProto.FLOAT16 if half_input else TensorProto.FLOAT
    converted: dict[str, str] = {}

    def as_type(name: str, half: bool) -> str:
        if name in integers or (name in halves) == half:
            return name
        if name not in converted:
            if name in graph.weights:
                converted[name] = graph.add_weight(name, graph.weights[name].astype(np.float16))
            else:
                converted[name] = f"{name}/cast"
                nodes.append(
                    Node("Cast", [name], [converted[name]], {"to": TensorProto.FLOAT16 if half else TensorProto.FLOAT})
                )
        return converted[name]

    for node in graph.nodes:
        if node.op == "BatchNormalization" and all(name in graph.weights for name in node.inputs[1:]):
            _fold_statistics(graph, node)
        weights = [graph.weights[name] for name in node.inputs if name in graph.weights]
        half = node.op in operators and node not in in_int8 and not {OUTPUT, *integers} & set(node.outputs)
        half = half and all(np.abs(value).max(initial=0) <= _HALF_MAX for value in weights)
        node.inputs = [as_type(name, half) for name in node.inputs]
        nodes.append(node)
        halves.update(node.outputs if half else ())
    graph.nodes = nodes
    graph.prune()


def quantizable(graph: Graph) -> list[Node]:
    """Dense convolutions, but for the first. Depthwise ones lose much accuracy, and gain little."""
    return [node for node in graph.nodes if graph.is_dense_conv(node)][1:]


def to_int8(graph: Graph, ranges: Mapping[str, float]) -> None:
    """Q/DQ nodes with zero point 0: by channel for weights, and for activations from their largest magnitudes."""
    chosen, nodes, done = set(quantizable(graph)), list[Node](), set[str]()

    def parameters(name: str, limits: np.ndarray) -> list[str]:
        scale = np.asarray(np.maximum(limits, 1e-8) / 127, np.float32)
        return [graph.add_weight(name, scale), graph.add_weight(name, np.zeros(scale.shape, np.int8))]

    for node in graph.nodes:
        if node in chosen:
            source, kernel = node.inputs[0], graph.weights[node.inputs[1]]
            if source not in done:
                done.add(source)
                shared = parameters(source, np.array(ranges[source]))
                nodes.append(Node("QuantizeLinear", [source, *shared], [f"{source}/q"]))
                nodes.append(Node("DequantizeLinear", [f"{source}/q", *shared], [f"{source}/dq"]))
            name = f"{node.outputs[0]}/kernel"
            by_channel = parameters(name, np.abs(kernel).max(axis=(1, 2, 3)))
            stored = np.rint(kernel / graph.weights[by_channel[0]][:, None, None, None]).astype(np.int8)
            nodes.append(Node("DequantizeLinear", [graph.add_weight(name, stored), *by_channel], [name], {"axis": 0}))
            node.inputs[:2] = [f"{source}/dq", name]
        nodes.append(node)
    graph.nodes = nodes
    graph.prune()
