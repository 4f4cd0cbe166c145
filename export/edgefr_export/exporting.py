"""A network to a model folder (an ONNX file and a manifest), and back.

The file keeps every weight under its torch name, and the network's config in its metadata. So one
file serves both to run and to fine-tune, and the runtime folds what it does not need.
"""

from __future__ import annotations

import hashlib
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
import onnxscript.optimizer
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from edgefr.backends.choose import open_backend
from edgefr.core.errors import ModelError
from edgefr.models.manifest import BACKBONE_PREFIX, FORMAT, Manifest, Model, write_model
from edgefr.models.store import read_model
from edgefr_export.lineage import Lineage
from edgefr_export.loop import State
from edgefr_export.networks import Config, Network, build
from edgefr_export.networks.detector import CELL
from edgefr_export.networks.lmfd import Lmfd

OPSET, IR_VERSION = 18, 8  # what JetPack 6's TensorRT 10.3 reads
TOLERANCE = 1e-3  # of the largest output, or of 1
_CONFIG_KEY, _PREFIX = "edgefr.network", "network."


class _Exported(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network.published(x).values())  # type: ignore[operator]


def _to_onnx(network: Network, example: Tensor, names: list[str]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Exported(network).eval(),
            (example,),
            input_names=["input"],
            output_names=names,
            dynamic_shapes=({0: torch.export.Dim("batch")},) if len(example) > 1 else None,
            opset_version=OPSET,
            dynamo=True,
            optimize=False,  # it would fold the batch norms, whose weights fine-tuning needs
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = IR_VERSION
    graph = model.graph
    # These hold stack traces, with the paths of the machine that exported.
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for item in parts:
        del item.metadata_props[:]
    del graph.value_info[:]
    # Unoptimised, the exporter computes a missing bias or scale from the input's shape, on every run.
    weights = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Conv" and not all(name in weights for name in node.input[2:]):
            del node.input[2:]
        elif node.op_type == "BatchNormalization" and node.input[1] not in weights:
            for slot, fill in ((1, 1), (2, 0)):
                node.input[slot] = f"{node.output[0]}.{slot}"
                value = np.full(tuple(weights[node.input[3]].dims), fill, np.float32)
                graph.initializer.append(numpy_helper.from_array(value, node.input[slot]))
    onnxscript.optimizer.remove_unused_nodes(model)
    return model


def _free_picture_size(model: onnx.ModelProto) -> None:
    """The exporter writes a detector's number of cells into each Reshape, where -1 lets it take any picture."""
    model.graph.initializer.append(numpy_helper.from_array(np.array([1, -1, CELL], np.int64), "cells"))
    transposed = {node.output[0] for node in model.graph.node if node.op_type == "Transpose"}
    for node in model.graph.node:
        if node.op_type == "Reshape" and node.input[0] in transposed:
            node.input[1] = "cells"
    onnxscript.optimizer.remove_unused_nodes(model)


def _store_as_half(model: onnx.ModelProto, names: set[str]) -> None:
    casts = []
    for tensor in model.graph.initializer:
        if tensor.name in names:
            name = tensor.name
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), f"{name}:half"))
            casts.append(helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    nodes = casts + list(model.graph.node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)


def _leave_out_backbone(model: onnx.ModelProto) -> None:
    """A frozen stream's published tensors become inputs, which the runtime fills from their own file."""
    graph, names = model.graph, {}
    for tensor in list(graph.initializer):
        if tensor.name.startswith(_PREFIX + BACKBONE_PREFIX) and not tensor.name.endswith(".shrink"):
            names[tensor.name] = tensor.name.removeprefix(_PREFIX)
            graph.input.append(helper.make_tensor_value_info(names[tensor.name], tensor.data_type, tensor.dims))
            graph.initializer.remove(tensor)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]


def _with_new_weights(parent: Model, network: Network) -> onnx.ModelProto:
    """The parent's graph, which saves tracing the same network again. What it stores as float16 is rounded."""
    model, weights = onnx.load_model_from_string(read_model(parent)), network.state_dict(prefix=_PREFIX)
    for tensor in model.graph.initializer:
        if (value := weights.get(tensor.name.removesuffix(":half"))) is not None:
            stored = value.half() if tensor.name.endswith(":half") else value
            value.copy_(stored)
            tensor.CopyFrom(numpy_helper.from_array(stored.numpy(), tensor.name))
    return model


def export_model(
    network: Network,
    folder: Path,
    source: str,
    *,
    licence: str = "unstated",
    compact: bool = False,
    parent: Model | None = None,
    **fields: Any,
) -> Manifest:
    """Writes nothing unless the runtime's results equal torch's.

    `compact` rounds the weights to float16. `parent` is an earlier export of this network, whose graph is kept.
    """
    network.eval()
    model = _with_new_weights(parent, network) if parent else None
    large = {_PREFIX + name: value for name, value in network.named_parameters() if compact and value.ndim > 1}
    crop = network.config.input.crop
    size = crop.size if crop else 96
    example = torch.randn(3, 3, size, size, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        for value in large.values():
            value.copy_(value.half())
        wanted = network.published(example)
    if model is None:
        # The check runs another batch size, and for a detector another picture size, than the export saw.
        model = _to_onnx(network, example[:2] if crop else torch.zeros(1, 3, 640, 640), list(wanted))
        if crop is None:
            _free_picture_size(model)
        if isinstance(network, Lmfd):
            _leave_out_backbone(model)
        _store_as_half(model, set(large))
        helper.set_model_props(model, {_CONFIG_KEY: msgspec.json.encode(network.config).decode()})
    data = model.SerializeToString()
    described = {"name": folder.resolve().name, **network.description(), **fields}
    sha256 = hashlib.sha256(data).hexdigest()
    manifest = Manifest(FORMAT, file="model.onnx", sha256=sha256, source=source, licence=licence, **described)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, manifest.file).write_bytes(data)
        folders = network.folders if isinstance(network, Lmfd) else ()
        _check(Model(manifest, (Path(scratch), *folders)), example, wanted)
    write_model(folder, manifest, data)
    return manifest


def export_trained(
    network: Network, state: State, folder: Path, licence: str | None = None, **options: Any
) -> dict[str, Any]:
    """Exports the best epoch, with any threshold that its held-out data gave. `licence` adds to the run's terms."""
    best = state.history[state.best_epoch]
    prefix = _PREFIX if any(name.startswith(_PREFIX) for name in state.best_weights) else ""  # trained with a head
    network.load_state_dict({name: state.best_weights[prefix + name] for name in network.state_dict()})
    calibrated: dict[str, Any] = {"threshold": best["threshold"]} if "threshold" in best else {}
    lineage = state.lineage + Lineage.under(licence)
    inherited: dict[str, Any] = {"licence": lineage.licence, "trained_on": lineage.trained_on}
    export_model(network, folder, "trained with edgefr-export", **inherited | calibrated | options)
    progress = {"epochs": state.epoch, "best_epoch": state.best_epoch + 1, "held_out": best}
    return {"folder": str(folder), "licence": lineage.licence, **progress}


def run_graph(model: Model, inputs: np.ndarray, width: int | None = None) -> np.ndarray:
    """Normalised inputs through the runtime's own preparation and CPU backend, in full precision."""
    backend = open_backend("cpu", precision="fp32")
    source = backend.device.buffer(inputs.shape, np.float32)
    target = backend.device.buffer((len(inputs), width or model.manifest.output.width), np.float32)
    source.host[...] = inputs
    backend.runner(model, source, target).enqueue(0)
    return target.host


def _check(model: Model, example: Tensor, wanted: dict[str, Tensor]) -> None:
    tensor = model.manifest.output.tensor
    if isinstance(tensor, tuple):
        checks = {"cells": (model, torch.cat([torch.cat([wanted[name] for name in row], -1) for row in tensor], 1))}
    else:
        names = wanted.keys() & {tensor, "pixel_map"}
        checks = {name: (model.with_output(name, wanted[name][0].numel()), wanted[name]) for name in names}
    for name, (view, outputs) in checks.items():
        values = outputs.flatten(1).numpy()
        found = run_graph(view, example.numpy(), values.shape[1])
        error = np.abs(found - values).max() / max(1, np.abs(values).max())
        if not error <= TOLERANCE:
            raise ModelError(f"the export's {name} differs from torch's by {error:.2g}, and {TOLERANCE} is allowed")


def load_network(model: Model) -> Network:
    """The network that `export_model` wrote, to train further."""
    proto = onnx.load_model_from_string(read_model(model))
    config = {item.key: item.value for item in proto.metadata_props}.get(_CONFIG_KEY)
    if config is None:
        raise ModelError(f"{model.manifest.name} was not made by edgefr-export, so it cannot be trained further")
    network = build(msgspec.json.decode(config, type=Config), model.folders)
    stored = {tensor.name.removesuffix(":half"): tensor for tensor in proto.graph.initializer}
    for name, value in network.state_dict().items():
        if _PREFIX + name in stored:
            value.copy_(torch.tensor(numpy_helper.to_array(stored[_PREFIX + name])))
        elif not name.endswith("num_batches_tracked"):
            raise ModelError(f"{model.manifest.name} lacks the weight {name}")
    return network
