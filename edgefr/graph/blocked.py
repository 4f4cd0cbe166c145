"""Exact rewrites that keep a whole network in ONNX Runtime's blocked CPU layout (NCHWc).

That layout has the fast convolutions, and every node that it cannot hold costs two reorderings.
"""

from __future__ import annotations

import numpy as np

from edgefr.graph.graph import Graph, Node

BLOCK = 16  # channels in a block with AVX-512; a multiple of every other processor's


def keep_blocked(graph: Graph) -> None:
    _pad_bottlenecks(graph)
    _replace_prelus(graph)
    graph.prune()


def _padded(array: np.ndarray, axis: int = 0) -> np.ndarray:
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % BLOCK)
    return np.pad(array, widths)


def _pad_bottlenecks(graph: Graph) -> None:
    """Adds zero channels between two dense convolutions, up to whole blocks.

    Pruned networks have widths such as 103, which the blocked depthwise convolution refuses.
    """
    consumers = graph.consumers()
    for first in graph.nodes:
        if not graph.is_dense_conv(first) or len(graph.weights[first.inputs[1]]) % BLOCK == 0:
            continue
        row = [first]
        while len(users := consumers[row[-1].outputs[0]]) == 1:
            last = users[0]
            if graph.is_dense_conv(last):
                for node in row:
                    _pad_channels(graph, node)
                kernel, bias = graph.conv_weights(last)
                graph.set_conv_weights(last, _padded(kernel, axis=1), bias)
                break
            if last.op != "Relu" and not graph.is_depthwise_conv(last) and graph.channel_slopes(last) is None:
                break
            row.append(last)


def _pad_channels(graph: Graph, node: Node) -> None:
    if node.op == "Conv":
        kernel, bias = map(_padded, graph.conv_weights(node))
        if not graph.is_dense_conv(node):
            node.attributes["group"] = len(kernel)
        graph.set_conv_weights(node, kernel, bias)
    elif (slopes := graph.channel_slopes(node)) is not None:
        node.inputs[1] = graph.add_weight(node.outputs[0], _padded(slopes).reshape(-1, 1, 1))


def _replace_prelus(graph: Graph) -> None:
    """prelu(y) = y + (1 − a)·relu(−y): two per-channel convolutions, which absorb the relu and the sum."""
    nodes: list[Node] = []

    def scale(source: str, factors: np.ndarray, output: str) -> Node:
        kernel = graph.add_weight(output, factors.reshape(-1, 1, 1, 1).astype(np.float32))
        return Node("Conv", [source, kernel], [output], {"group": len(factors), "kernel_shape": [1, 1]})

    for node in graph.nodes:
        slopes = graph.channel_slopes(node)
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
