"""Exact rewrites that keep a whole network in ONNX Runtime's blocked CPU layout (NCHWc).

That layout has the fast convolutions, and every node that it cannot hold costs two reorderings.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise

import numpy as np

from edgefr.models.graph import Graph, Node

BLOCK = 16  # channels in a block with AVX-512; a multiple of every other processor's


def keep_blocked(graph: Graph) -> None:
    _merge_heads(graph)
    _pad_bottlenecks(graph)
    _replace_prelus(graph)
    graph.prune()


def _is_depthwise(graph: Graph, node: Node) -> bool:
    return graph.is_plain_conv(node) and graph.weights[node.inputs[1]].shape[:2] == (node.attributes.get("group"), 1)


def _is_dense(graph: Graph, node: Node) -> bool:
    return graph.is_plain_conv(node) and node.attributes.get("group", 1) == 1


def _channel_slopes(graph: Graph, node: Node) -> np.ndarray | None:
    slopes = graph.weights.get(node.inputs[1]) if node.op == "PRelu" else None
    if slopes is None or slopes.shape[-3:] != (slopes.size, 1, 1) or slopes.size == 1:
        return None
    return slopes.reshape(-1)


def _padded(array: np.ndarray, axis: int = 0) -> np.ndarray:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % BLOCK)
    return np.pad(array, widths)


def _merge_heads(graph: Graph) -> None:
    """Narrow pointwise-then-depthwise pairs on one tensor become one pair, and a split.

    YuNet has four at each stride, of 16 channels in all, and each would be padded to a block of its own.
    """
    consumers, groups = graph.consumers(), defaultdict(list)
    for first in graph.nodes:
        second, *others = consumers[first.outputs[0]] or [first]
        if (
            not others
            and _is_dense(graph, first)
            and len(graph.weights[first.inputs[1]]) < BLOCK
            and _is_depthwise(graph, second)
        ):
            shapes = [
                (graph.weights[node.inputs[1]].shape[1:], {**node.attributes, "group": 0}) for node in (first, second)
            ]
            groups[first.inputs[0], repr(shapes)].append((first, second))
    for pairs in groups.values():
        if len(pairs) < 2 or graph.opset < 10:
            continue
        (first, second), outputs = pairs[0], [pair[1].outputs[0] for pair in pairs]
        edges = np.cumsum([0, *(len(graph.weights[pair[0].inputs[1]]) for pair in pairs)])
        for nodes in zip(*pairs, strict=True):
            kernels, biases = zip(*map(graph.conv_weights, nodes), strict=True)
            graph.set_conv_weights(nodes[0], _padded(np.concatenate(kernels)), _padded(np.concatenate(biases)))
        second.attributes["group"], second.outputs = len(graph.weights[second.inputs[1]]), [f"{outputs[0]}/merged"]
        slices = [
            Node(
                "Slice",
                [second.outputs[0], *(graph.add_weight(name, np.array([n], np.int64)) for n in (low, high, 1))],
                [name],
            )
            for name, (low, high) in zip(outputs, pairwise(edges), strict=True)
        ]
        replaced: dict[Node, list[Node]] = {node: [] for pair in pairs for node in pair} | {
            first: [first, second, *slices]
        }
        graph.nodes = [new for node in graph.nodes for new in replaced.get(node, [node])]


def _pad_bottlenecks(graph: Graph) -> None:
    """Adds zero channels between two dense convolutions, up to whole blocks.

    Pruned networks have widths such as 103, which the blocked depthwise convolution refuses.
    """
    consumers = graph.consumers()
    for first in graph.nodes:
        if not _is_dense(graph, first) or len(graph.weights[first.inputs[1]]) % BLOCK == 0:
            continue
        chain = [first]
        while len(users := consumers[chain[-1].outputs[0]]) == 1:
            last = users[0]
            if _is_dense(graph, last):
                for node in chain:
                    _pad_channels(graph, node)
                kernel, bias = graph.conv_weights(last)
                graph.set_conv_weights(last, _padded(kernel, axis=1), bias)
                break
            if last.op != "Relu" and not _is_depthwise(graph, last) and _channel_slopes(graph, last) is None:
                break
            chain.append(last)


def _pad_channels(graph: Graph, node: Node) -> None:
    if node.op == "Conv":
        kernel, bias = map(_padded, graph.conv_weights(node))
        if not _is_dense(graph, node):
            node.attributes["group"] = len(kernel)
        graph.set_conv_weights(node, kernel, bias)
    elif (slopes := _channel_slopes(graph, node)) is not None:
        node.inputs[1] = graph.add_weight(node.outputs[0], _padded(slopes).reshape(-1, 1, 1))


def _replace_prelus(graph: Graph) -> None:
    """prelu(y) = y + (1 − a)·relu(−y): two per-channel convolutions, which absorb the relu and the sum."""
    nodes: list[Node] = []

    def scale(source: str, factors: np.ndarray, output: str) -> Node:
        kernel = graph.add_weight(output, factors.reshape(-1, 1, 1, 1).astype(np.float32))
        return Node("Conv", [source, kernel], [output], {"group": len(factors), "kernel_shape": [1, 1]})

    for node in graph.nodes:
        slopes = _channel_slopes(graph, node)
        if slopes is None:
            nodes.append(node)
            continue
        y, output = node.inputs[0], node.outputs[0]
        nodes += [
            scale(y, -np.ones_like(slopes), f"{output}/negated"),
            Node("Relu", [f"{output}/negated"], [f"{output}/below"]),
            scale(f"{output}/below", 1 - slopes, f"{output}/correction"),
            Node("Add", [f"{output}/correction", y], [output]),
        ]
    graph.nodes = nodes
