"""Two exact rewrites of a transformer's blocks, which leave fewer and larger steps."""

from __future__ import annotations

import math

import numpy as np

from edgefr.graph.graph import Graph, Node


def find_gelus(graph: Graph) -> None:
    """Writes x · ½ · (1 + erf(x / √2)) as one `Gelu`, in whichever order the factors were multiplied."""
    producers = graph.producers()

    def is_number(name: str, number: float) -> bool:
        value = graph.weights.get(name)
        return value is not None and value.shape in ((), (1,)) and math.isclose(value.item(), number, rel_tol=1e-6)

    def other_input(name: str | None, op: str, number: float) -> str | None:
        """Of the `op` of a tensor and `number` that gives `name`."""
        node = producers.get(name or "")
        if node is None or node.op != op:
            return None
        pairs = [node.inputs] if op == "Div" else [node.inputs, node.inputs[::-1]]
        return next((tensor for tensor, constant in pairs if is_number(constant, number)), None)

    def argument_of_step(name: str | None) -> str | None:
        """x, if `name` is 1 + erf(x / √2)."""
        erf = producers.get(other_input(name, "Add", 1) or "")
        if erf is None or erf.op != "Erf":
            return None
        return other_input(erf.inputs[0], "Div", math.sqrt(2)) or other_input(erf.inputs[0], "Mul", math.sqrt(0.5))

    def factors_of(node: Node) -> list[list[str]]:
        """Each way to read `node` as a product of three."""
        inner = [(producers.get(first), second) for first, second in (node.inputs, node.inputs[::-1])]
        return [[*product.inputs, second] for product, second in inner if product and product.op == "Mul"]

    for node in [node for node in graph.nodes if node.op == "Mul"]:
        for factors in factors_of(node):
            source = next(filter(None, map(argument_of_step, factors)), None)
            if source in factors and any(is_number(factor, 0.5) for factor in factors):
                node.op, node.inputs = "Gelu", [source]
    graph.prune()


def merge_products(graph: Graph) -> None:
    """Makes one product of those that read one tensor and add a bias, as attention's query, key and value do."""
    consumers = graph.consumers()

    def bias_after(node: Node) -> Node | None:
        matrix, readers = graph.weights.get(node.inputs[-1]), consumers[node.outputs[0]]
        if node.op != "MatMul" or matrix is None or matrix.ndim != 2 or [each.op for each in readers] != ["Add"]:
            return None
        return readers[0] if _weight_of(graph, readers[0]).shape == matrix.shape[1:] else None

    for source, readers in list(consumers.items()):
        pairs = [(node, bias) for node in readers if (bias := bias_after(node))]
        if len(pairs) < 2 or source in graph.weights:
            continue
        first, biases = pairs[0][0], [_weight_of(graph, bias) for _, bias in pairs]
        matrix = np.concatenate([graph.weights[node.inputs[1]] for node, _ in pairs], axis=1)
        product, merged = f"{first.outputs[0]}/merged product", f"{first.outputs[0]}/merged"
        place = graph.nodes.index(first)
        graph.nodes[place:place] = [
            Node("MatMul", [source, graph.add_weight(merged, matrix)], [product]),
            Node("Add", [product, graph.add_weight(merged, np.concatenate(biases))], [merged]),
        ]
        ends = np.cumsum([len(bias) for bias in biases])
        for (_, node), start, end in zip(pairs, [0, *ends[:-1]], ends, strict=True):
            node.op, node.inputs = "Slice", graph.slice_inputs(merged, start, end, axis=-1)
    graph.prune()


def _weight_of(graph: Graph, node: Node) -> np.ndarray:
    """Its constant input, or an empty array."""
    return next((graph.weights[name] for name in node.inputs if name in graph.weights), np.empty(0))
