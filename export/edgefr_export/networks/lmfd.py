"""LMFD-PAD (Fang, Damer, Kirchbuchner and Kuijper): the paper's network, the released one, and ours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from msgspec import Struct
from torch import Tensor, nn
from torch.nn import functional

from edgefr.core.errors import ModelError
from edgefr.models.manifest import MAP_SIDE, Backbone, Crop, Input, Insight, Output
from edgefr_export.networks.backbones import IMAGENET_MEAN, IMAGENET_STD, backbone
from edgefr_export.networks.dinov2 import DINOV2_SMALL, PATCH, Adapter, Dinov2

_RIDGE = 0.03  # the strength of the score's penalty
_RIDGE_WITH_ADAPTERS = 0.3  # stronger, since the features can then move to meet the score


class LmfdConfig(Struct, frozen=True, tag="lmfd"):
    backbone: str = "resnet50.a1_in1k"  # a timm model with five stages
    crop: Crop = Crop("square", 224, 224 / 256)  # the short side to 256, then the central 224
    filters: Literal["paper", "released"] = "paper"
    dilated: bool = False  # the last stage keeps a stride of 16
    attended_stage: int = 3  # what the channel gate reads
    map_width: int = 1024
    map_kernels: tuple[int, int] = (3, 1)
    score_width: int = 1024
    mfd: bool = True  # the frequency stream
    ham: bool = True  # the hierarchical attention

    @property
    def input(self) -> Input:
        return Input("input", "rgb", IMAGENET_MEAN, IMAGENET_STD, self.crop)


class FrozenLmfdConfig(LmfdConfig, frozen=True, tag="frozen lmfd"):
    """The RGB stream is a DINOv2 whose own weights never change, and the frequency stream a small network."""

    weights: Backbone = DINOV2_SMALL
    blocks: tuple[int, ...] = (9, 10, 11, 12)  # whose tokens are read, counted from 1
    frequency_widths: tuple[int, int, int, int, int] = (8, 16, 24, 32, 8)
    adapted_blocks: int = 0  # how many of the last blocks have an adapter
    rank: int = 8  # of the adapters


PRESETS = {
    "paper": LmfdConfig(),
    "released": LmfdConfig(filters="released", dilated=True, attended_stage=4, map_kernels=(3, 3)),
    # A wide crop, because a photo's edge, a bezel and the fingers that hold them carry over to other cameras.
    "lmfd-edge": LmfdConfig(
        "mobilenetv3_small_100.lamb_in1k", Crop("context", 128, 2.7), map_width=16, map_kernels=(3, 1), score_width=64
    ),
    "lmfd-dinov2": FrozenLmfdConfig(
        "dinov2", Crop("context", 126, 3.6), map_width=32, map_kernels=(1, 3), adapted_blocks=12
    ),
    "lmfd-dinov2-0.3": FrozenLmfdConfig("dinov2", Crop("context", 112, 2.7), map_width=16, map_kernels=(1, 1)),
}


class Decomposition(nn.Module):
    """Four learnable filters on the orthonormal DCT-II, stacked filter by filter into 12 channels."""

    dct: Tensor
    base: Tensor

    def __init__(self, size: int, kind: str) -> None:
        super().__init__()
        index = torch.arange(size, dtype=torch.float64)
        dct = torch.cos((index + 0.5) * index[:, None] * math.pi / size)
        self.register_buffer("dct", (dct / dct.norm(dim=1, keepdim=True)).float(), persistent=False)
        # Bands of the index sum u + v, as (low, high]. The paper's fractions are of its whole range.
        top = 2 * (size - 1)
        bands = {
            "paper": [(-1, top / 16), (top / 16, top / 8), (top / 8, top * 7 / 8), (-1, top)],
            "released": [(0, size / 16), (size / 16, size / 8), (size / 8, size), (0, size)],
        }[kind]
        total = index + index[:, None]
        base = torch.stack([(total > low) & (total <= high) for low, high in bands])
        self.register_buffer("base", base.float(), persistent=False)
        self.learnable = nn.Parameter(0.1 * torch.randn(4, size, size))

    def filters(self) -> Tensor:
        return self.base + torch.tanh(self.learnable / 2)

    def forward(self, x: Tensor) -> Tensor:
        # In low precision the high bands would be mostly the low ones' rounding error.
        with torch.autocast(x.device.type, enabled=False):
            spectrum = (self.dct @ x.contiguous() @ self.dct.T).unsqueeze(1)
            filtered = (spectrum * self.filters().unsqueeze(1)).reshape(-1, 12, *self.dct.shape)
            return self.dct.T @ filtered @ self.dct


class SpatialGate(nn.Module):
    def __init__(self, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.conv(torch.cat([x.amax(1, keepdim=True), x.mean(1, keepdim=True)], 1)).sigmoid()


class ChannelGate(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = channels // 16
        self.mlp = nn.Sequential(nn.Flatten(), nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))

    def forward(self, x: Tensor) -> Tensor:
        weights = self.mlp(x.mean((2, 3))) + self.mlp(x.amax((2, 3)))
        return x * weights.sigmoid().reshape(-1, x.shape[1], 1, 1)


def _backbone(config: LmfdConfig, channels: int, pretrained: bool) -> nn.Module:
    return backbone(config.backbone, pretrained, in_chans=channels, **({"output_stride": 16} if config.dilated else {}))


class Taps(NamedTuple):
    """What a stream hands on: three maps for the attention, and a vector for the score."""

    maps: list[Tensor]
    pooled: Tensor


class SmallStream(nn.ModuleList):
    """Five strided convolutions on the frequency components. It gives each one's map, as timm's networks do."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(
            nn.Sequential(nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
            for before, after in zip((12, *widths), widths, strict=False)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self]


class ChannelOrder(nn.Module):
    """Swaps red and blue if the middle of the face is bluer than it is red, which no skin is.

    A camera whose RGB is taken for BGR then gives the same picture. Training on both orders cost accuracy.
    """

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, values in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, torch.tensor(values).reshape(3, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        levels, middle = x * self.std + self.mean, slice(3 * x.shape[2] // 8, 5 * x.shape[2] // 8)
        red, green, blue = (levels[:, channel : channel + 1] for channel in range(3))
        excess = (blue - red)[:, :, middle, middle].mean((2, 3), keepdim=True)
        moved = functional.hardsigmoid(24 * excess) * (blue - red)  # a step that every backend can compute
        return (torch.cat([red + moved, green, blue - moved], 1) - self.mean) / self.std


class RidgeScore(nn.Module):
    """A linear score on standardised features, with a penalty that keeps it near `anchor`.

    The strong penalty is what carries over to real cameras: it spreads the weight over the many features that agree,
    where a free fit would pick those that only the simulation has.
    """

    anchor: Tensor
    _UNIT = 0.2  # of the stored weights, so that they and the convolutions suit one learning rate

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width, affine=False, momentum=0.05)
        self.weight, self.bias = nn.Parameter(torch.zeros(1, width)), nn.Parameter(torch.zeros(1))
        self.register_buffer("anchor", torch.zeros(1, width), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return functional.linear(self.norm(features), self._UNIT * self.weight, self.bias)

    def penalty(self, strength: float) -> Tensor:
        return strength / 2 * (self._UNIT * (self.weight - self.anchor)).square().sum()


class Lmfd(nn.Module):
    """Wherever the streams are joined, the frequency stream comes first.

    `folders` are searched for a frozen stream's weights, which are downloaded if they are in none.
    """

    def __init__(self, config: LmfdConfig, pretrained: bool = False, folders: Sequence[Path] = ()) -> None:
        super().__init__()
        self.config, self.folders = config, tuple(folders)
        self.frozen = config if isinstance(config, FrozenLmfdConfig) else None
        if config.mfd:
            self.decomposition = Decomposition(config.crop.size, config.filters)
            self.frequency = (
                SmallStream(self.frozen.frequency_widths) if self.frozen else _backbone(config, 12, pretrained)
            )
        if self.frozen:
            self.order = ChannelOrder()
            self.backbone = Dinov2.load(self.frozen.weights, folders, config.crop.size)
            adapters = (Adapter(self.backbone.width, self.frozen.rank) for _ in range(self.frozen.adapted_blocks))
            self.adapters = nn.ModuleList(adapters)
            widths = [self.backbone.width + config.mfd * width for width in self.frozen.frequency_widths]
            self.feature_width = widths[4] + (2 * len(self.frozen.blocks) - 1) * self.backbone.width
        else:
            self.rgb = _backbone(config, 3, pretrained)
            widths = [(1 + config.mfd) * width for width in self.rgb.feature_info.channels()]  # type: ignore[union-attr,operator]
            if len(widths) != 5:
                raise ModelError(f"expected a backbone with five stages, but {config.backbone} has {len(widths)}")
            self.feature_width = widths[4]
        joined = widths[config.attended_stage]
        if config.ham:
            self.gates = nn.ModuleList([SpatialGate(7), SpatialGate(5), ChannelGate(joined)])
            joined += widths[0] + widths[2]
        first, last = config.map_kernels
        self.map_head = nn.Sequential(
            nn.Conv2d(joined, config.map_width, first, padding=first // 2, bias=False),
            nn.BatchNorm2d(config.map_width),
            nn.ReLU(),
            nn.Conv2d(config.map_width, 1, last, padding=last // 2, bias=False),
        )
        if self.frozen:
            self.score = RidgeScore(self.feature_width)
        else:
            self.reduce = nn.Linear(widths[4], config.score_width, bias=False)
            self.norm = nn.BatchNorm1d(config.score_width)
            self.dropout = nn.Dropout(0.6)
            self.classify = nn.Linear(config.score_width, 1, bias=False)

    def hold_to_start(self) -> None:
        """For tuning on little data: a frozen network's score is drawn back to what it is now, and its streams stay."""
        if self.frozen:
            self.score.anchor.copy_(self.score.weight.detach())
            for module in (self.adapters, *((self.decomposition, self.frequency) if self.config.mfd else ())):
                module.requires_grad_(False)

    @property
    def has_fixed_tokens(self) -> bool:
        """Whether training leaves `tokens` as they are, so that it can compute them once for each crop."""
        return self.frozen is not None and not any(value.requires_grad for value in self.adapters.parameters())

    def tokens(self, x: Tensor) -> list[Tensor]:
        """All that the frozen stream gives."""
        assert self.frozen is not None
        return self.backbone(self.order(x), self.frozen.blocks, list(self.adapters))

    def forward(self, x: Tensor, tokens: Sequence[Tensor] = ()) -> dict[str, Tensor]:
        """`logit` (n, 1) and `pixel_map` (n, 1, 14, 14) are high for bona fide. `tokens` are those of `x`, if known."""
        streams = [self._token_taps(tokens or self.tokens(x)) if self.frozen else self._stage_taps(self.rgb(x))]
        outputs = {}
        if self.config.mfd:
            outputs = {"components": self.decomposition(x)}
            streams.insert(0, self._stage_taps(self.frequency(outputs["components"])))
        features = torch.cat([stream.pooled for stream in streams], 1)
        logit = self.score(features) if self.frozen else self._logit(features)
        if self.frozen and self.training:
            outputs["penalty"] = self.score.penalty(_RIDGE if self.has_fixed_tokens else _RIDGE_WITH_ADAPTERS)
        return {"logit": logit, "pixel_map": self._pixel_map(streams), "features": features, **outputs}

    def _stage_taps(self, stages: list[Tensor]) -> Taps:
        maps = [functional.max_pool2d(stages[0], 3, 2, 1), stages[2], stages[self.config.attended_stage]]
        if self.frozen:  # to the patches' grid
            maps = [_resized(each, self.config.crop.size // PATCH) for each in maps]
        return Taps(maps, stages[4].mean((2, 3)))

    def _token_taps(self, tokens: Sequence[Tensor]) -> Taps:
        """The patches of the first, the middle and the last block, and every block's class token and mean patch."""
        side, width = self.config.crop.size // PATCH, self.backbone.width
        chosen = (tokens[0], tokens[len(tokens) // 2], tokens[-1])
        maps = [each[:, 1:].reshape(-1, side, side, width).permute(0, 3, 1, 2) for each in chosen]
        parts = [part for each in tokens for part in (each[:, :1].reshape(-1, width), each[:, 1:].mean(1))]
        return Taps(maps, torch.cat(parts, 1))

    def published(self, x: Tensor) -> dict[str, Tensor]:
        """The exported graph's outputs."""
        outputs = self(x)
        if self.frozen:
            outputs["score_and_map"] = torch.cat([outputs["logit"], outputs["pixel_map"].reshape(-1, MAP_SIDE**2)], 1)
        return outputs | ({"filters": self.decomposition.filters()} if self.config.mfd else {})

    def description(self) -> dict[str, Any]:
        """The manifest's fields that follow from the network."""
        components, filters = ("components", "filters") if self.config.mfd else (None, None)
        both = "score_and_map" if self.frozen else None
        insight = Insight("pixel_map", "features", self.feature_width, components, filters, both)
        fields = {"role": "pad", "input": self.config.input, "output": Output("logit", 1), "insight": insight}
        return fields | {"backbone": self.frozen and self.frozen.weights}

    def _logit(self, features: Tensor) -> Tensor:
        if self.training:
            return self.classify(self.dropout(self.norm(self.reduce(features))))
        # The head has no activation, so it is one vector, which the runtime computes once as a constant.
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        gain = self.classify.weight * norm.weight / torch.sqrt(norm.running_var + norm.eps)
        bias = (self.classify.weight * norm.bias - gain * norm.running_mean).sum(1)
        return functional.linear(features, gain @ self.reduce.weight, bias)

    def _pixel_map(self, streams: list[Taps]) -> Tensor:
        depths = range(3) if self.config.ham else [2]
        taps = [torch.cat([stream.maps[depth] for stream in streams], 1) for depth in depths]
        if self.config.ham:
            taps = [gate(tap) for gate, tap in zip(self.gates, taps, strict=True)]
        if self.frozen:  # its taps are all coarser than the map, so one channel is enlarged in place of a thousand
            return _resized(self.map_head(torch.cat(taps, 1)), MAP_SIDE).sigmoid()
        return self.map_head(torch.cat([_resized(tap, MAP_SIDE) for tap in taps], 1)).sigmoid()


def _resized(maps: Tensor, side: int) -> Tensor:
    return functional.interpolate(maps, (side, side), mode="bilinear")
