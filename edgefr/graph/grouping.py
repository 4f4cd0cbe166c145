"""An exact rewrite that makes two networks of like build into one, as the two MiniFASNets are.

On a GPU a small network's time is its number of launches. Here a layer that both networks have becomes one grouped
layer, whose first half of channels is the first network's. A layer that only one has runs on that one's half.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgefr.graph.graph import Graph, Node
from edgefr.models.manifest import INPUT, OUTPUT

_ALIGNMENT = 8  # tensor cores take float16 channels in eights
_ELEMENTWISE = ("Add", "Relu", "PRelu")  # these keep a channel of zeros at zero

Names = tuple[str, str]  # a tensor of the first network, and its like in the second


@dataclass(frozen=True)
class _Grouped:
    """Two tensors in one. Each has half of its channels, of which any past its own are zero."""

    name: str
    channels: tuple[int, int]
    half: int


def group_networks(first: Graph, second: Graph) -> Graph:
    """One graph whose input is the first's three planes and then the second's, and whose output joins theirs."""
    if first.opset != second.opset:
        raise ValueError(f"expected networks of one opset to group, got {first.opset} and {second.opset}")
    return _Grouping(first, second).build()


def _form(graph: Graph, node: Node) -> str | None:
    """Two layers of the same form can be grouped. `None` for one that never can."""
    if graph.is_dense_conv(node) or graph.is_depthwise_conv(node):
        return graph.conv_form(node)
    if node.op == "PRelu":
        return node.op if graph.channel_slopes(node) is not None else None
    return node.op if node.op in _ELEMENTWISE and not graph.weights.keys() & node.inputs else None


def _line_up(first: list[str | None], second: list[str | None]) -> list[tuple[int | None, int | None]]:
    """Both lists' indices in order, with as many equal forms as possible side by side."""
    common = np.zeros((len(first) + 1, len(second) + 1), int)  # the longest common subsequence from each place on
    for i, j in reversed(list(np.ndindex(len(first), len(second)))):
        same = first[i] is not None and first[i] == second[j]
        common[i, j] = common[i + 1, j + 1] + 1 if same else max(common[i + 1, j], common[i, j + 1])
    steps: list[tuple[int | None, int | None]] = []
    i = j = 0
    while i < len(first) or j < len(second):
        if i < len(first) and j < len(second) and first[i] is not None and first[i] == second[j]:
            steps.append((i, j))
        elif j == len(second) or (i < len(first) and common[i + 1, j] >= common[i, j + 1]):
            steps.append((i, None))
        else:
            steps.append((None, j))
        i, j = i + (steps[-1][0] is not None), j + (steps[-1][1] is not None)
    return steps


def _padded(array: np.ndarray, *lengths: int) -> np.ndarray:
    """With zeros added to its leading axes, up to `lengths`."""
    padded = np.zeros((*lengths, *array.shape[len(lengths) :]), np.float32)
    padded[tuple(map(slice, array.shape))] = array
    return padded


class _Grouping:
    def __init__(self, first: Graph, second: Graph) -> None:
        self._sources = (first, second)
        self._graph = Graph([], {}, first.opset, (INPUT, OUTPUT), planes=6)
        self._grouped: dict[Names, _Grouped] = {(INPUT, INPUT): _Grouped(INPUT, (3, 3), 3)}
        # For each network: its tensors that the new graph has by themselves, with their names there.
        self._apart: tuple[dict[str, str], ...] = ({"": ""}, {"": ""})

    def build(self) -> Graph:
        first, second = self._sources
        for places in _line_up(*([_form(graph, node) for node in graph.nodes] for graph in self._sources)):
            i, j = places
            if i is not None and j is not None and self._add_grouped(first.nodes[i], second.nodes[j]):
                continue
            for side, place in enumerate(places):
                if place is not None:
                    self._add_apart(side, self._sources[side].nodes[place])
        self._graph.set_output(self._graph.append("Concat", [self._alone(side, OUTPUT) for side in (0, 1)], axis=1))
        return self._graph

    def _alone(self, side: int, name: str) -> str:
        """One network's tensor by itself, cut out of a grouped one if need be."""
        apart, weights = self._apart[side], self._sources[side].weights
        if name in weights and name not in apart:
            apart[name] = self._graph.add_weight(name, weights[name])
        if name not in apart:
            grouped = next(value for names, value in self._grouped.items() if names[side] == name)
            start = side * grouped.half
            apart[name] = self._graph.append_slice(grouped.name, start, start + grouped.channels[side], axis=1)
        return apart[name]

    def _add_apart(self, side: int, node: Node) -> None:
        inputs = [self._alone(side, name) for name in node.inputs]
        outputs = [f"network {side}/{name}" for name in node.outputs]
        self._graph.nodes.append(Node(node.op, inputs, outputs, node.attributes))
        self._apart[side].update(zip(node.outputs, outputs, strict=True))

    def _add_grouped(self, first: Node, second: Node) -> bool:
        """Adds one layer that does the work of both, if their inputs are grouped already."""
        inputs = list(zip(first.inputs, second.inputs, strict=False))
        if first.op == "Add":
            result = self._sum(inputs)
        elif source := self._grouped.get(inputs[0]):
            result = (self._convolution if first.op == "Conv" else self._activation)(source, first, second)
        else:
            result = None
        if result is not None:
            self._grouped[first.outputs[0], second.outputs[0]] = result
        return result is not None

    def _convolution(self, source: _Grouped, first: Node, second: Node) -> _Grouped:
        kernels, biases = zip(*map(Graph.conv_weights, self._sources, (first, second)), strict=True)
        channels = (len(kernels[0]), len(kernels[1]))
        if self._sources[0].is_depthwise_conv(first) and first.attributes["group"] > 1:
            half, inputs, groups = source.half, 1, 2 * source.half
        else:
            half, inputs, groups = max(channels) + -max(channels) % _ALIGNMENT, source.half, 2
        kernel = np.concatenate([_padded(item, half, inputs) for item in kernels])
        bias = np.concatenate([_padded(item, half) for item in biases])
        weights = [self._graph.add_weight("grouped", value) for value in (kernel, bias)]
        name = self._graph.append("Conv", [source.name, *weights], **first.attributes | {"group": groups})
        return _Grouped(name, channels, half)

    def _activation(self, source: _Grouped, first: Node, second: Node) -> _Grouped:
        inputs = [source.name]
        if first.op == "PRelu":
            each = map(Graph.channel_slopes, self._sources, (first, second))
            slopes = np.concatenate([_padded(item, source.half) for item in each if item is not None])
            inputs.append(self._graph.add_weight("grouped", slopes.reshape(-1, 1, 1)))
        return _Grouped(self._graph.append(first.op, inputs), source.channels, source.half)

    def _sum(self, inputs: list[Names]) -> _Grouped | None:
        """A shortcut. Where only the shortcut's own tensor is grouped, the other two are joined to match it."""
        known = [self._grouped[names] for names in inputs if names in self._grouped]
        if not known or len({(item.channels, item.half) for item in known}) > 1:
            return None
        like = known[0]
        if len(known) == 1 and like.channels != (like.half, like.half):
            return None
        terms = [
            self._grouped[names].name
            if names in self._grouped
            else self._graph.append("Concat", [self._alone(side, names[side]) for side in (0, 1)], axis=1)
            for names in inputs
        ]
        return _Grouped(self._graph.append("Add", terms), like.channels, like.half)
