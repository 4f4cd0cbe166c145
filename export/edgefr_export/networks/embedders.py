"""Face embedders: the IR networks of ArcFace, ElasticFace and CurricularFace, MobileFaceNet, and a cut ResNet."""

from __future__ import annotations

from typing import Any

import torch
from msgspec import Struct
from torch import Tensor, nn

from edgefr.models.manifest import Crop, Input, Output
from edgefr_export.networks.backbones import IMAGENET_MEAN, IMAGENET_STD, backbone

STAGES = {"ir18": (2, 2, 2, 2), "ir34": (3, 4, 6, 3), "ir50": (3, 4, 14, 3), "ir100": (3, 13, 30, 3)}


class EmbedderConfig(Struct, frozen=True, tag="embedder"):
    architecture: str = "ir50"  # one of STAGES, mobilefacenet or edge
    width: int = 512  # of the embedding
    curricular: bool = False  # CurricularFace's variant of IR

    @property
    def crop(self) -> Crop:
        return Crop("aligned", 112)

    @property
    def input(self) -> Input:
        if self.architecture == "edge":
            return Input("input", "rgb", IMAGENET_MEAN, IMAGENET_STD, self.crop)
        return Input("input", "rgb", (127.5,) * 3, (127.5,) * 3, self.crop)


def _unit(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, prelu: bool = True
) -> nn.Sequential:
    layers = [
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    ]
    return nn.Sequential(*layers, *([nn.PReLU(outputs)] if prelu else []))


class IrBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, curricular: bool) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.Identity() if curricular else nn.BatchNorm2d(outputs)
        self.prelu = nn.PReLU(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, stride, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            plain = curricular and inputs == outputs
            self.downsample = nn.MaxPool2d(1, stride) if plain else _unit(inputs, outputs, 1, stride, prelu=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn3(self.conv2(self.prelu(self.bn2(self.conv1(self.bn1(x)))))) + self.downsample(x)


class Bottleneck(nn.Sequential):
    def __init__(self, inputs: int, expansion: int, outputs: int, stride: int) -> None:
        wide = inputs * expansion
        super().__init__(
            _unit(inputs, wide, 1), _unit(wide, wide, 3, stride, wide), _unit(wide, outputs, 1, prelu=False)
        )
        self.residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + x if self.residual else super().forward(x)


def _ir(config: EmbedderConfig) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    blocks: list[nn.Module] = []
    inputs = 64
    for outputs, count in zip((64, 128, 256, 512), STAGES[config.architecture], strict=True):
        for index in range(count):
            blocks.append(IrBlock(inputs, outputs, 1 if index else 2, config.curricular))
            inputs = outputs
    last = nn.BatchNorm1d(config.width, affine=not config.curricular)
    return (
        _unit(3, 64, 3),
        blocks,
        nn.Sequential(nn.BatchNorm2d(512), nn.Flatten(), nn.Linear(512 * 7 * 7, config.width), last),
    )


def _mobilefacenet(config: EmbedderConfig) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    blocks: list[nn.Module] = []
    inputs = 64
    for expansion, outputs, count, stride in (
        (2, 64, 5, 2),
        (4, 128, 1, 2),
        (2, 128, 6, 1),
        (4, 128, 1, 2),
        (2, 128, 2, 1),
    ):
        for index in range(count):
            blocks.append(Bottleneck(inputs, expansion, outputs, 1 if index else stride))
            inputs = outputs
    pooling = [nn.Conv2d(512, 512, 7, groups=512, bias=False), nn.BatchNorm2d(512), nn.Flatten()]
    head = nn.Sequential(
        _unit(128, 512, 1), *pooling, nn.Linear(512, config.width, bias=False), nn.BatchNorm1d(config.width)
    )
    return nn.Sequential(_unit(3, 64, 3, 2), _unit(64, 64, 3, groups=64)), blocks, head


class _Middle(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[:, :, 14:110, 8:104]


def _edge(config: EmbedderConfig, pretrained: bool) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    """ResNet-18 less its last stage, on the middle 96×96 at a stride of 3. A CPU trains plain convolutions best."""
    resnet = backbone("resnet18.a1_in1k", pretrained)
    resnet.conv1.stride = (3, 3)
    stem = nn.Sequential(_Middle(), resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool)
    head = nn.Sequential(nn.Flatten(), nn.Linear(256 * 4 * 4, config.width, bias=False), nn.BatchNorm1d(config.width))
    return stem, [resnet.layer1, resnet.layer2, resnet.layer3], head


class Embedder(nn.Module):
    def __init__(self, config: EmbedderConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        if config.architecture == "edge":
            self.stem, blocks, head = _edge(config, pretrained)
            self.centre = nn.Buffer(torch.zeros(config.width))
        else:
            self.stem, blocks, head = (_ir if config.architecture in STAGES else _mobilefacenet)(config)
        self.blocks, self.head = nn.Sequential(*blocks), head

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.stem(x)))

    def published(self, x: Tensor) -> dict[str, Tensor]:
        """The exported graph's outputs."""
        return {"embedding": self.both_ways(x) - self.centre if self.config.architecture == "edge" else self(x)}

    def both_ways(self, x: Tensor) -> Tensor:
        """The unit mean for a face and its mirror image. With `centre` taken off too, `edge` misses fewer matches."""
        total = self(x) + self(x.flip(3))
        return total / (total * total).sum(1, keepdim=True).sqrt()

    def description(self) -> dict[str, Any]:
        """The manifest's fields that follow from the network."""
        return {"role": "embedder", "input": self.config.input, "output": Output("embedding", self.config.width)}
