"""The importers, against outputs of the authors' own networks on seeded weights."""

import json
import math
import pathlib
import zlib
from importlib.util import find_spec

import numpy as np
import onnxruntime
import pytest

from edgefr.graph.prepare import prepare
from edgefr.models.manifest import load_model
from edgefr.models.store import read_model
from engines import assert_engines_build

torch = pytest.importorskip("torch")


def z(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)


def seeded(name, shape):
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    value = z(name, shape)
    if name.endswith("running_var"):
        value = 1 + 0.1 * np.abs(value)
    elif name.endswith("weight"):
        value = value * math.sqrt(2 / math.prod(shape[1:])) if len(shape) > 1 else 0.6 + 0.1 * value
    else:
        value = 0.1 * value
    return torch.tensor(value, dtype=torch.float32)


def lmfd_fixed():
    u = np.arange(224)
    dct = np.sqrt(np.where(u == 0, 1, 2) / 224)[:, None] * np.cos(np.pi * np.outer(u, u + 0.5) / 224)
    bands = [
        (u + u[:, None] > low) & (u + u[:, None] <= high) for low, high in ((0, 14), (14, 28), (28, 224), (0, 224))
    ]
    fixed = {"_DCT_all": dct, "_DCT_all_T": dct.T} | {f"filters.{i}.base": band for i, band in enumerate(bands)}
    return {f"FAD_Head.{name}": torch.tensor(value, dtype=torch.float32) for name, value in fixed.items()}


def imported(export_cli, folder, kind, fixture, extra=None):
    """The expected outputs, the ONNX file's own, and the input."""
    reference = json.loads((pathlib.Path(__file__).parents[1] / "fixtures" / f"{fixture}.json").read_text())
    tensors = {name: seeded(name, shape) for name, shape in reference["tensors"].items()} | (extra or {})
    torch.save({f"module.{name}": value for name, value in tensors.items()}, folder / "published.pth")
    status, _, err = export_cli("import", kind, folder / "published.pth", "-o", folder)
    assert status == 0, err
    if find_spec("tensorrt_rtx"):
        assert_engines_build(load_model(folder), int8=True)
    inputs = np.float32(z("input", reference["input_shape"]) * np.reshape([1, 3], (2, 1, 1, 1)))
    return reference["expected"], onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"input": inputs})


def test_lmfd(export_cli, tmp_path):
    expected, (logit, pixel_map, *_) = imported(export_cli, tmp_path, "lmfd", "lmfd_pad", lmfd_fixed())
    assert np.abs(logit.ravel() - expected["logit"]).max() < 1e-4
    assert np.abs(pixel_map.reshape(2, -1) - expected["pixel_map"]).max() < 1e-4
    model = load_model(tmp_path)
    assert model.manifest.threshold is None
    deciding = prepare(read_model(model), model.manifest)
    assert not {"Sigmoid", "Resize", "Tanh"} & {node.op for node in deciding.nodes}
    assert sum(value.size for value in deciding.weights.values()) < 47.5e6  # two ResNet-50s and one vector


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


def test_a_checkpoint_cannot_run_code(export_cli, tmp_path):
    torch.save({"weight": Payload(tmp_path / "ran")}, tmp_path / "bad.pth")
    status, _, err = export_cli("import", "lmfd", tmp_path / "bad.pth", "-o", tmp_path / "out")
    assert status == 2 and "run code" in err
    assert not (tmp_path / "ran").exists()


def test_another_networks_checkpoint_is_refused(export_cli, tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    status, _, err = export_cli("import", "lmfd", tmp_path / "other.pth", "-o", tmp_path / "out")
    assert status == 2 and "not a checkpoint of lmfd" in err


@pytest.mark.parametrize(
    ("kind", "fixture"), [("elasticface", "elasticface_arc"), ("curricularface", "curricularface")]
)
def test_embedders(export_cli, tmp_path, kind, fixture):
    expected, (embedding,) = imported(export_cli, tmp_path, kind, fixture)
    # Of each embedding's largest value, because these seeded weights give values in the thousands.
    assert (
        np.abs(embedding - expected["embedding"]).max(axis=1) < 1e-4 * np.abs(expected["embedding"]).max(axis=1)
    ).all()
