"""An ONNX graph as a list of nodes and a dictionary of NumPy weights, which is easy to rewrite."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgefr.models.manifest import INPUT, OUTPUT


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[str]  # an omitted optional input is ""
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)

    def to_proto(self) -> onnx.NodeProto:
        return helper.make_node(self.op, self.inputs, self.outputs, **self.attributes)


@dataclass
class Graph:
    """Nodes are in execution order. A prepared graph reads `INPUT` and writes `OUTPUT`."""

    nodes: list[Node]
    weights: dict[str, np.ndarray]
    opset: int
    ends: tuple[str, str]  # the file's first input and first output
    input_type: int = onnx.TensorProto.FLOAT
    planes: int = 3  # of the input

    @classmethod
    def parse(cls, data: bytes) -> Graph:
        model = onnx.load_model_from_string(data)
        nodes = [
            Node(
                node.op_type,
                list(node.input),
                list(node.output),
                {item.name: helper.get_attribute_value(item) for item in node.attribute},
            )
            for node in model.graph.node
        ]
        if any(tensor.data_location == tensor.EXTERNAL for tensor in model.graph.initializer):
            raise ValueError("its weights are in another file, which the manifest's hash does not cover")
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        opset = max(item.version for item in model.opset_import if item.domain in ("", "ai.onnx"))
        first = next((value.name for value in model.graph.input if value.name not in weights), "")
        return cls(nodes, weights, opset, (first, model.graph.output[0].name))

    def serialize(self, shape: Sequence[int | str] | None = None) -> bytes:
        """An axis of the input that is given a name is left free. By default all are, but for the planes."""
        shape = shape or ("n", self.planes, "h", "w")
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            helper.make_graph(
                [node.to_proto() for node in self.nodes],
                "edgefr",
                [helper.make_tensor_value_info(INPUT, self.input_type, list(shape))],
                [helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, None)],
            ),
            opset_imports=opsets,
            # The lowest version that can hold the graph, so that older runtimes read it.
            ir_version=max(4, helper.find_min_ir_version_for(opsets)),
        )
        for name, value in self.weights.items():
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return bytes(model.SerializeToString())

    def add_weight(self, hint: str, value: np.ndarray) -> str:
        """Stores `value` under a new name: the old one may be shared with another node."""
        name = f"{hint}/{len(self.weights)}"
        while name in self.weights:
            name += "_"
        self.weights[name] = value
        return name

    def append(self, op: str, inputs: list[str], **attributes: Any) -> str:
        """Adds a node at the end, and returns the name of its output."""
        output = f"edgefr/{op}/{len(self.nodes)}"
        self.nodes.append(Node(op, inputs, [output], attributes))
        return output

    def slice_inputs(self, source: str, start: int, end: int, axis: int) -> list[str]:
        """The inputs of a `Slice` node, whose bounds it stores."""
        return [source, *(self.add_weight("slice", np.array([number], np.int64)) for number in (start, end, axis))]

    def append_slice(self, source: str, start: int, end: int, axis: int) -> str:
        return self.append("Slice", self.slice_inputs(source, start, end, axis))

    def set_output(self, name: str) -> None:
        """Makes the tensor `name`, as (batch, values), the output, and drops what only the old one needed."""
        self.rename(OUTPUT, f"{OUTPUT}/replaced")
        self.nodes.append(Node("Flatten", [name], [OUTPUT]))
        self.prune()

    def producers(self) -> dict[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs}

    def consumers(self) -> dict[str, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                found[name].append(node)
        return found

    def rename_uses(self, old: str, new: str) -> None:
        for node in self.nodes:
            node.inputs = [new if name == old else name for name in node.inputs]

    def rename(self, old: str, new: str) -> None:
        self.rename_uses(old, new)
        for node in self.nodes:
            node.outputs = [new if name == old else name for name in node.outputs]

    def prune(self) -> set[str]:
        """Drops what `OUTPUT` does not need, and returns the names that nothing supplies."""
        needed, kept = {OUTPUT}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.weights = {name: value for name, value in self.weights.items() if name in needed}
        return needed - {"", INPUT} - self.weights.keys() - self.producers().keys()

    def evaluate(self, node: Node, inputs: list[Any]) -> list[np.ndarray]:
        """Runs one node on NumPy arrays."""
        from onnx.reference import ReferenceEvaluator

        feeds = {name: value for name, value in zip(node.inputs, inputs, strict=True) if name}
        evaluator = ReferenceEvaluator(node.to_proto(), opsets={"": self.opset})
        return [np.asarray(value) for value in evaluator.run(None, feeds)]

    def norm_affine(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """A batch norm as a scale and a shift, in float64."""
        gamma, beta, mean, variance = (self.weights[name].astype(np.float64) for name in node.inputs[1:])
        scale = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return scale, beta - mean * scale

    def conv_weights(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """A convolution's kernel and bias, with zeros where it has no bias."""
        kernel = self.weights[node.inputs[1]]
        has_bias = len(node.inputs) > 2 and node.inputs[2]
        return kernel, self.weights[node.inputs[2]] if has_bias else np.zeros(len(kernel), np.float32)

    def set_conv_weights(self, node: Node, kernel: np.ndarray, bias: np.ndarray) -> None:
        node.inputs[1:] = [self.add_weight(node.outputs[0], value.astype(np.float32)) for value in (kernel, bias)]

    def is_plain_conv(self, node: Node | None) -> bool:
        """Whether `node` is a 2-D convolution whose weights are constants."""
        return (
            node is not None
            and node.op == "Conv"
            and all(name in self.weights for name in node.inputs[1:] if name)
            and self.weights[node.inputs[1]].ndim == 4
        )

    def is_dense_conv(self, node: Node | None) -> bool:
        return node is not None and self.is_plain_conv(node) and node.attributes.get("group", 1) == 1

    def is_depthwise_conv(self, node: Node) -> bool:
        """A convolution of a single channel is both dense and depthwise."""
        return self.is_plain_conv(node) and self.weights[node.inputs[1]].shape[:2] == (node.attributes.get("group"), 1)

    def conv_form(self, node: Node) -> str:
        """All that tells convolutions apart, but for their weights and their numbers of channels."""
        shape = self.weights[node.inputs[1]].shape
        options = {name: value for name, value in node.attributes.items() if name not in ("group", "kernel_shape")}
        return repr((shape[1] == 1, shape[2:], sorted(options.items())))

    def channel_slopes(self, node: Node) -> np.ndarray | None:
        """The slopes of a PReLU that has one for each channel."""
        slopes = self.weights.get(node.inputs[1]) if node.op == "PRelu" else None
        if slopes is None or slopes.shape[-3:] != (slopes.size, 1, 1) or slopes.size == 1:
            return None
        return slopes.reshape(-1)
