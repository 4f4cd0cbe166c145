"""DINOv2's vision transformer (Oquab and others), frozen. Its tensors have the names of the published file.

`Adapter`s tune it without changing that file: each is a low-rank term that is added to one block's matrices.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgefr.core.errors import ModelError
from edgefr.models.backbone import read_backbone
from edgefr.models.manifest import Backbone

_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
DINOV2_SMALL = Backbone(
    "dinov2-small.safetensors",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    f"DINOv2-small by Meta AI: facebook/dinov2-small at {_REVISION}",
    "Apache-2.0",
    f"https://huggingface.co/facebook/dinov2-small/resolve/{_REVISION}/model.safetensors",
)
PATCH = 14  # pixels
_HEAD_WIDTH = 64
_ADAPTER_GAIN = 0.1  # so that the adapters and the heads suit one learning rate
_STORED_GRID = 37  # patches across the pictures that the position embeddings were learnt on


def _group(**members: nn.Module) -> nn.ModuleDict:
    return nn.ModuleDict(members)


class _Gain(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lambda1 = nn.Parameter(torch.ones(width))


class _Embeddings(nn.Module):
    shrink: Tensor

    def __init__(self, width: int, grid: int) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, width))
        self.position_embeddings = nn.Parameter(0.02 * torch.randn(1, 1 + _STORED_GRID**2, width))
        self.patch_embeddings = _group(projection=nn.Conv2d(3, width, PATCH, PATCH))
        # Bicubic resizing as a matrix, so that every backend folds it into the same constant.
        shrink = functional.interpolate(torch.eye(_STORED_GRID)[None, None], (grid, _STORED_GRID), mode="bicubic")
        self.register_buffer("shrink", shrink[0, 0], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        width, stored = self.cls_token.shape[2], self.position_embeddings
        rows = (self.shrink @ stored[0, 1:].reshape(_STORED_GRID, -1)).reshape(-1, _STORED_GRID, width)
        positions = (self.shrink @ rows).reshape(1, -1, width)
        patches = self.patch_embeddings["projection"](x).reshape(-1, width, positions.shape[1]).transpose(1, 2)
        # The product with 0 gives the class token a batch axis without reading the batch's size.
        return torch.cat([patches[:, :1] * 0 + (self.cls_token + stored[:, :1]), patches + positions], 1)


class Adapter(nn.ModuleDict):
    """Low-rank adaptation (Hu and others) of one block. It starts as no change.

    The sum of a matrix and its term is a constant, which the runtime computes once, so it costs no time at the gate.
    """

    def __init__(self, width: int, rank: int) -> None:
        shapes = dict.fromkeys(("query", "key", "value", "dense"), (width, width))
        shapes |= {"fc1": (4 * width, width), "fc2": (width, 4 * width)}
        super().__init__({name: _LowRank(*shape, rank) for name, shape in shapes.items()})


class _LowRank(nn.Module):
    def __init__(self, rows: int, columns: int, rank: int) -> None:
        super().__init__()
        self.up = nn.Parameter(torch.zeros(rows, rank))
        self.down = nn.Parameter(torch.randn(rank, columns) / columns**0.5)

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            return weight + (_ADAPTER_GAIN * self.up) @ self.down


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.layer_scale1, self.layer_scale2 = _Gain(width), _Gain(width)
        projections = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
        self.attention = _group(attention=_group(**projections), output=_group(dense=nn.Linear(width, width)))
        self.mlp = _group(fc1=nn.Linear(width, 4 * width), fc2=nn.Linear(4 * width, width))

    def forward(self, x: Tensor, adapter: nn.ModuleDict | None) -> Tensor:
        def project(group: nn.Module, name: str, values: Tensor) -> Tensor:
            layer: Any = group.get_submodule(name)
            return functional.linear(values, adapter[name](layer.weight) if adapter else layer.weight, layer.bias)

        (tokens, width), normed = x.shape[1:], self.norm1(x)
        heads = -1, tokens, width // _HEAD_WIDTH, _HEAD_WIDTH
        query, key, value = (
            project(self.attention["attention"], name, normed).reshape(heads).transpose(1, 2)
            for name in ("query", "key", "value")
        )
        weights = (query * _HEAD_WIDTH**-0.5 @ key.transpose(2, 3)).softmax(-1)
        mixed = (weights @ value).transpose(1, 2).reshape(-1, tokens, width)
        x = x + project(self.attention["output"], "dense", mixed) * self.layer_scale1.lambda1
        hidden = functional.gelu(project(self.mlp, "fc1", self.norm2(x)))
        return x + project(self.mlp, "fc2", hidden) * self.layer_scale2.lambda1


class Dinov2(nn.Module):
    """For square pictures of `size` pixels."""

    def __init__(self, size: int, width: int, depth: int) -> None:
        super().__init__()
        self.embeddings = _Embeddings(width, size // PATCH)
        self.encoder = _group(layer=nn.ModuleList(_Block(width) for _ in range(depth)))
        self.layernorm = nn.LayerNorm(width, 1e-6)
        self.width = width

    @classmethod
    def load(cls, weights: Backbone, folders: Sequence[Path], size: int) -> Dinov2:
        """The published tensors become buffers that are not saved: no optimiser sees them, and no checkpoint."""
        tensors = read_backbone(weights, folders)
        try:
            network = cls(size, len(tensors["layernorm.weight"]), sum(name.endswith("fc1.bias") for name in tensors))
            for name, _ in list(network.named_parameters()):
                owner, _, own = name.rpartition(".")
                delattr(module := network.get_submodule(owner), own)
                module.register_buffer(own, torch.from_numpy(tensors[name]), persistent=False)
        except KeyError as error:
            raise ModelError(f"expected DINOv2's tensors in {weights.file}, but it lacks {error}") from error
        return network

    def forward(self, x: Tensor, taps: tuple[int, ...], adapters: Sequence[Any] = ()) -> list[Tensor]:
        """The normalised tokens after each block in `taps`, counted from 1: (n, 1 + patches, width), class first.

        `adapters` are those of the last blocks.
        """
        x, found, blocks = self.embeddings(x), [], list(self.encoder["layer"].children())
        padded = [None] * (len(blocks) - len(adapters)) + list(adapters)
        for number, (block, adapter) in enumerate(zip(blocks, padded, strict=True), 1):
            x = block(x, adapter)
            if number in taps:
                found.append(self.layernorm(x))
        return found
