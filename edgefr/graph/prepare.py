"""Turns a published ONNX file into the plain graph that every backend runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from edgefr.core.errors import ModelError
from edgefr.graph.graph import Graph, Node
from edgefr.graph.precision import is_quantized
from edgefr.models.backbone import read_backbone
from edgefr.models.manifest import BACKBONE_PREFIX, INPUT, OUTPUT, Manifest


@contextmanager
def unusable_as_model_error(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # protobuf, onnx and its evaluator each have their own errors
        raise ModelError(f"cannot use {manifest.file}: {error}") from error


def prepare(data: bytes, manifest: Manifest, keep_int8: bool = False, folders: Sequence[Path] = ()) -> Graph:
    """One input, one output of (batch, values) in float32, constant weights and a free batch axis.

    With `keep_int8`, a graph that quantises its activations keeps its weights in int8 too.
    `folders` are searched for the manifest's backbone, if the output depends on it.
    """

    def backbone() -> dict[str, np.ndarray]:
        return read_backbone(manifest.backbone, folders) if manifest.backbone else {}

    with unusable_as_model_error(manifest):
        return _prepare(data, manifest.input.tensor, manifest.output.tensor, "Flatten", keep_int8, backbone)


def read_constant(data: bytes, tensor: str) -> np.ndarray:
    """A tensor that does not depend on the input."""
    return _prepare(data, INPUT, tensor, "Identity", False).weights[OUTPUT]


def _prepare(
    data: bytes,
    input_name: str | None,
    tensor: str | Sequence[Sequence[str]] | None,
    last: str,
    keep_int8: bool,
    backbone: Callable[[], dict[str, np.ndarray]] = dict,
) -> Graph:
    """A table of tensors is joined along the last axis within a row, and along axis 1 between rows."""
    graph = Graph.parse(data)
    input_name, tensor = input_name or graph.ends[0], tensor or graph.ends[1]
    outputs = [[tensor]] if isinstance(tensor, str) else tensor
    graph.rename(OUTPUT, "its own output")  # a file that edgefr wrote has this name already
    outputs = [["its own output" if name == OUTPUT else name for name in row] for row in outputs]
    rows = [f"{OUTPUT}/{len(graph.nodes)}/{index}" for index in range(len(outputs))]
    for row, names in zip(rows, outputs, strict=True):
        graph.nodes.append(_join(names, row, axis=-1))
    joined = f"{OUTPUT}/{len(graph.nodes)}"
    graph.nodes += [_join(rows, joined, axis=1), Node(last, [joined], [OUTPUT])]
    graph.rename_uses(input_name, INPUT)
    if any(name.startswith(BACKBONE_PREFIX) for name in graph.prune()):
        graph.weights.update((BACKBONE_PREFIX + name, value) for name, value in backbone().items())
    if missing := graph.prune():
        raise ValueError(f"the manifest's input and outputs leave {', '.join(sorted(missing))} undefined")
    _skip_identities(graph)
    _fold_constants(graph, "DequantizeLinear" if keep_int8 and is_quantized(graph) else "")
    _fold_batch_norms(graph)
    _free_batch_axis(graph)
    graph.prune()
    return graph


def _join(names: Sequence[str], output: str, axis: int) -> Node:
    if len(names) == 1:
        return Node("Identity", list(names), [output])
    return Node("Concat", list(names), [output], {"axis": axis})


def _skip_identities(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op in ("Identity", "Dropout") and node.outputs[0] != OUTPUT:
            graph.rename_uses(node.outputs[0], node.inputs[0])
    graph.prune()


def _fold_constants(graph: Graph, kept: str) -> None:
    """Evaluates nodes that do not depend on the input, such as the dequantising of weights."""
    for node in list(graph.nodes):
        if node.op != kept and all(name in graph.weights for name in node.inputs if name):
            values = graph.evaluate(node, [graph.weights.get(name) for name in node.inputs])
            graph.weights.update(zip(node.outputs, values, strict=True))
            graph.nodes.remove(node)


def _fold_batch_norms(graph: Graph) -> None:
    producers, consumers = graph.producers(), graph.consumers()
    for node in [node for node in graph.nodes if node.op == "BatchNormalization"]:
        conv = producers.get(node.inputs[0])
        if conv is None or not graph.is_plain_conv(conv) or len(consumers[node.inputs[0]]) > 1:
            continue
        scale, shift = graph.norm_affine(node)
        kernel, bias = graph.conv_weights(conv)
        graph.set_conv_weights(conv, kernel * scale[:, None, None, None], bias * scale + shift)
        conv.outputs = node.outputs[:1]
        graph.nodes.remove(node)


def _free_batch_axis(graph: Graph) -> None:
    """A graph exported at batch 1 reshapes to (1, ...); a 0 there keeps the batch that came in."""
    for node in graph.nodes:
        shape = graph.weights.get(node.inputs[1]) if node.op == "Reshape" else None
        if shape is not None and len(shape) > 1 and shape[0] == 1:
            node.inputs[1] = graph.add_weight(node.outputs[0], np.array([0, *shape[1:]], np.int64))
            node.attributes.pop("allowzero", None)
