"""Reads the papers' published checkpoints into this project's networks."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from edgefr.core.errors import InputError
from edgefr_export.loop import read_checkpoint
from edgefr_export.networks import Config, Network, build
from edgefr_export.networks.embedders import STAGES, EmbedderConfig
from edgefr_export.networks.lmfd import PRESETS, Lmfd


@dataclass(frozen=True)
class Published:
    source: str
    licence: str
    config: Config
    names: dict[str, str]  # a pattern for the start of one of their names, and our name for that part


_IR100_BLOCKS = [(stage, index) for stage, count in enumerate(STAGES["ir100"], 1) for index in range(count)]
PUBLISHED = {
    "lmfd": Published(
        "LMFD-PAD by Fang, Damer, Kirchbuchner and Kuijper",
        "CC-BY-NC-SA-4.0",
        PRESETS["released"],
        {
            "FAD_encoder": "frequency",
            "RGB_encoder": "rgb",
            "spa_2.spatial": "gates.0",
            "spa_1.spatial": "gates.1",
            "channel_attention": "gates.2",
            "lastconv1": "map_head",
            "linear1": "reduce",
            "bn": "norm",
            "cls": "classify",
        },
    ),
    "elasticface": Published(
        "ElasticFace by Boutros, Damer, Kirchbuchner and Kuijper",
        "CC-BY-NC-SA-4.0",
        EmbedderConfig("ir100"),
        {"conv1": "stem.0", "bn1": "stem.1", "prelu": "stem.2", "bn2": "head.0", "fc": "head.2", "features": "head.3"}
        | {f"layer{stage}.{index}": f"blocks.{number}" for number, (stage, index) in enumerate(_IR100_BLOCKS)},
    ),
    "curricularface": Published(
        "CurricularFace by Huang and others",
        "unstated",
        EmbedderConfig("ir100", curricular=True),
        {"input_layer": "stem", "output_layer.0": "head.0", "output_layer.3": "head.2", "output_layer.4": "head.3"}
        | {r"body.(\d+).shortcut_layer": r"blocks.\1.downsample"}
        | {
            rf"body.(\d+).res_layer.{index}": rf"blocks.\1.{name}"
            for index, name in enumerate(("bn1", "conv1", "prelu", "conv2", "bn3"))
        },
    ),
}


def _tensors(path: Path) -> dict[str, Tensor]:
    stored = read_checkpoint(path)
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(stored, dict) and isinstance(stored.get(wrapper), dict):
            stored = stored[wrapper]
    if not isinstance(stored, dict) or not all(isinstance(value, Tensor) for value in stored.values()):
        raise InputError(f"{path} is not a dictionary of tensors")
    return {str(name).removeprefix("module."): value for name, value in stored.items()}  # DataParallel's prefix


def _take_decomposition(network: Lmfd, tensors: dict[str, Tensor]) -> None:
    """The fixed tensors are ours by definition, so a checkpoint with others is of another network."""
    ours = network.decomposition
    fixed = {"_DCT_all": ours.dct, "_DCT_all_T": ours.dct.T} | {f"filters.{i}.base": ours.base[i] for i in range(4)}
    for name, value in fixed.items():
        theirs = tensors.pop(f"FAD_Head.{name}", value)
        if theirs.shape != value.shape or not torch.allclose(theirs.float(), value, atol=1e-3):
            raise ValueError(f"its FAD_Head.{name} is not the released network's")
    tensors["decomposition.learnable"] = torch.stack([tensors.pop(f"FAD_Head.filters.{i}.learnable") for i in range(4)])


def import_network(kind: str, path: Path) -> Network:
    published, tensors = PUBLISHED[kind], _tensors(path)
    network = build(published.config)

    def ours(name: str) -> str:
        for pattern, replacement in published.names.items():
            if match := re.match(rf"{pattern}(?=\.)", name):
                return match.expand(replacement) + name[match.end() :]
        return name

    try:
        if isinstance(network, Lmfd):
            _take_decomposition(network, tensors)
        network.load_state_dict({ours(name): value for name, value in tensors.items()})
    except (KeyError, ValueError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise InputError(f"{path} is not a checkpoint of {kind}: {cause}") from error
    return network.eval()
