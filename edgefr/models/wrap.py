"""A manifest for a user's own ONNX embedder."""

from __future__ import annotations

import hashlib
from pathlib import Path

import msgspec
import onnx

from edgefr.core.errors import ModelError
from edgefr.core.files import read_file
from edgefr.models.manifest import FORMAT, Input, Manifest, Output

_MAX_BYTES = 2**31  # protobuf's own limit


def wrap_embedder(path: Path, name: str, spec: Input, licence: str) -> tuple[Manifest, bytes]:
    """The file's first output is the embedding. Only its length is read from the file: the rest is stated."""
    data = read_file(path, _MAX_BYTES)
    try:
        graph = onnx.shape_inference.infer_shapes(onnx.load_model_from_string(data)).graph
        output = Output(graph.output[0].name, graph.output[0].type.tensor_type.shape.dim[1].dim_value)
        sha256 = hashlib.sha256(data).hexdigest()
        manifest = Manifest(FORMAT, name, "embedder", "model.onnx", sha256, path.name, licence, spec, output)
        return msgspec.convert(msgspec.to_builtins(manifest), Manifest), data  # converting checks each field
    except Exception as error:  # protobuf's, onnx's and msgspec's
        raise ModelError(
            f"cannot wrap {path} as an ONNX embedder with an output of (n, dimensions): {error}"
        ) from error
