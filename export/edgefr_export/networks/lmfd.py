"""LMFD-PAD (Fang, Damer, Kirchbuchner and Kuijper): the paper's network, the released one and a small one."""

from __future__ import annotations

import math
from typing import Any, Literal

import torch
from msgspec import Struct
from torch import Tensor, nn
from torch.nn import functional

from edgefr.core.errors import ModelError
from edgefr.models.manifest import MAP_SIDE, Crop, Input, Insight, Output
from edgefr_export.networks.backbones import IMAGENET_MEAN, IMAGENET_STD, backbone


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


PRESETS = {
    "paper": LmfdConfig(),
    "released": LmfdConfig(filters="released", dilated=True, attended_stage=4, map_kernels=(3, 3)),
    # A wide crop, because a photo's edge, a bezel and the fingers that hold them carry over to other cameras.
    "lmfd-edge": LmfdConfig(
        "mobilenetv3_small_100.lamb_in1k", Crop("context", 128, 2.7), map_width=16, map_kernels=(3, 1), score_width=64
    ),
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


class Lmfd(nn.Module):
    """Wherever the streams are joined, the frequency stream comes first."""

    def __init__(self, config: LmfdConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        if config.mfd:
            self.decomposition = Decomposition(config.crop.size, config.filters)
            self.frequency = _backbone(config, 12, pretrained)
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
        self.reduce = nn.Linear(widths[4], config.score_width, bias=False)
        self.norm = nn.BatchNorm1d(config.score_width)
        self.dropout = nn.Dropout(0.6)
        self.classify = nn.Linear(config.score_width, 1, bias=False)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        """`logit` (n, 1) and `pixel_map` (n, 1, 14, 14) are high for bona fide."""
        streams, outputs = [self.rgb(x)], {}
        if self.config.mfd:
            outputs = {"components": self.decomposition(x)}
            streams.insert(0, self.frequency(outputs["components"]))
        features = torch.cat([stream[4].mean((2, 3)) for stream in streams], 1)
        return {"logit": self._logit(features), "pixel_map": self._pixel_map(streams), "features": features, **outputs}

    def published(self, x: Tensor) -> dict[str, Tensor]:
        """The exported graph's outputs."""
        return self(x) | ({"filters": self.decomposition.filters()} if self.config.mfd else {})

    def description(self) -> dict[str, Any]:
        """The manifest's fields that follow from the network."""
        frequency = ("components", "filters") if self.config.mfd else (None, None)
        insight = Insight("pixel_map", "features", self.feature_width, *frequency)
        return {"role": "pad", "input": self.config.input, "output": Output("logit", 1), "insight": insight}

    def _logit(self, features: Tensor) -> Tensor:
        if self.training:
            return self.classify(self.dropout(self.norm(self.reduce(features))))
        # The head has no activation, so it is one vector, which the runtime computes once as a constant.
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        gain = self.classify.weight * norm.weight / torch.sqrt(norm.running_var + norm.eps)
        bias = (self.classify.weight * norm.bias - gain * norm.running_mean).sum(1)
        return functional.linear(features, gain @ self.reduce.weight, bias)

    def _pixel_map(self, streams: list[list[Tensor]]) -> Tensor:
        def joined(stage: int) -> Tensor:
            return torch.cat([stream[stage] for stream in streams], 1)

        taps = [joined(self.config.attended_stage)]
        if self.config.ham:
            taps = [functional.max_pool2d(joined(0), 3, 2, 1), joined(2), *taps]
            taps = [gate(tap) for gate, tap in zip(self.gates, taps, strict=True)]
        resized = [functional.interpolate(tap, (MAP_SIDE, MAP_SIDE), mode="bilinear") for tap in taps]
        return self.map_head(torch.cat(resized, 1)).sigmoid()
