"""An exact rewrite that merges a detector's heads, so that a frame takes fewer steps.

YuNet has four heads at each of three strides. Each has two convolutions and its own reordering, which on a GPU are
dozens of tiny launches. Merged, a stride has one head of 16 channels, and the cells are reordered once.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgefr.graph.graph import Graph, Node
from edgefr.models.manifest import OUTPUT

_CHANNELS_LAST = [0, 2, 3, 1]
_SCORES, _VALUES = 2, 16  # of a cell: its two scores, which pass a sigmoid, come first


@dataclass
class _Head:
    convolutions: list[Node]  # a dense one, and perhaps a depthwise one after it
    channels: np.ndarray  # those of their output that this head gives
    sigmoid: bool


def merge_heads(graph: Graph) -> None:
    """Leaves a detector whose heads have another form as it is."""
    producers = graph.producers()
    table = producers[producers[OUTPUT].inputs[0]]
    rows = [producers[name] for name in table.inputs]
    if graph.opset < 10 or any(node.op != "Concat" for node in (table, *rows)):
        return
    strides = [[head for name in row.inputs if (head := _trace(graph, producers, name))] for row in rows]
    if not all(_can_merge(graph, heads) for heads in strides):
        return
    cells = [_merged(graph, heads) for heads in strides]
    joined = graph.append("Concat", cells, axis=1)
    scores = graph.append("Sigmoid", [graph.append_slice(joined, 0, _SCORES, axis=2)])
    geometry = graph.append_slice(joined, _SCORES, _VALUES, axis=2)
    graph.set_output(graph.append("Concat", [scores, geometry], axis=2))


def _trace(graph: Graph, producers: dict[str, Node], name: str) -> _Head | None:
    """Follows one column of the detector's table back to the convolutions that it comes from."""
    steps = []
    while (node := producers.get(name)) and node.op != "Conv":
        steps.append(node)
        name = node.inputs[0]
    if node is None:
        return None
    convolutions = [producers.get(node.inputs[0]), node] if graph.is_depthwise_conv(node) else [node]
    if not graph.is_dense_conv(convolutions[0]):
        convolutions = [node]
    moves = [step for step in reversed(steps) if step.op != "Sigmoid"]
    width = len(graph.weights[node.inputs[1]]) if graph.is_dense_conv(convolutions[0]) else 0
    if (
        not width
        or len(steps) - len(moves) > 1
        or [step.op for step in moves] not in (["Transpose", "Reshape"], ["Transpose", "Reshape", "Slice"])
        or moves[0].attributes.get("perm") != _CHANNELS_LAST
        or not all(item in graph.weights for step in moves for item in step.inputs[1:])
        or graph.weights[moves[1].inputs[1]].tolist() != [0, -1, width]
    ):
        return None
    channels = np.arange(width)
    if moves[-1].op == "Slice":
        bounds = [graph.weights[item].tolist() for item in moves[-1].inputs[1:]]
        if bounds[2:] not in ([[2]], [[2], [1]]):  # the last axis, in steps of one
            return None
        channels = channels[bounds[0][0] : bounds[1][0]]
    return _Head([item for item in convolutions if item], channels, sigmoid=len(steps) > len(moves))


def _can_merge(graph: Graph, heads: list[_Head]) -> bool:
    """Whether the heads of one stride are all there, read one tensor, and differ only in their weights."""
    sigmoids = [head.sigmoid for head in heads for _ in head.channels]
    forms = {(head.convolutions[0].inputs[0], *map(graph.conv_form, head.convolutions)) for head in heads}
    return len(forms) == 1 and sigmoids == [index < _SCORES for index in range(_VALUES)]


def _merged(graph: Graph, heads: list[_Head]) -> str:
    """Adds one head that gives the channels of all, and returns its output: (n, cells, 16), before the sigmoid."""
    tensor = heads[0].convolutions[0].inputs[0]
    for depth, first in enumerate(heads[0].convolutions):
        parts = [[array[head.channels] for array in graph.conv_weights(head.convolutions[depth])] for head in heads]
        weights = [graph.add_weight("heads", np.concatenate(arrays)) for arrays in zip(*parts, strict=True)]
        tensor = graph.append("Conv", [tensor, *weights], **first.attributes | {"group": _VALUES if depth else 1})
    tensor = graph.append("Transpose", [tensor], perm=_CHANNELS_LAST)
    return graph.append("Reshape", [tensor, graph.add_weight("heads", np.array([0, -1, _VALUES], np.int64))])
