"""A small face detector with YuNet's outputs. It has plain convolutions only, which a CPU trains and runs best."""

from __future__ import annotations

from typing import Any

import torch
from msgspec import Struct
from torch import Tensor, nn
from torch.nn import functional

from edgefr.models.manifest import Input, Output

STRIDES = (8, 16, 32)
CELL = 15  # values: a face's logit, its box and its landmarks
THRESHOLD = 0.8  # on held-out photos, faces mostly score over 0.94, and ears, hands and logos under 0.7
_PARTS = ("cls", "obj", "bbox", "kps")


class DetectorConfig(Struct, frozen=True, tag="detector"):
    widths: tuple[int, int, int] = (32, 48, 64)  # at each stride

    @property
    def input(self) -> Input:
        return Input("input", "bgr", (127.5,) * 3, (64.0,) * 3)


def _unit(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Stage(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        super().__init__()
        self.down = _unit(inputs, outputs, stride=2)
        self.body = nn.Sequential(*(_unit(outputs, outputs) for _ in range(depth)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x)
        return x + self.body(x)


class Detector(nn.Module):
    def __init__(self, config: DetectorConfig) -> None:
        super().__init__()
        self.config = config
        fine, middle, coarse = config.widths
        self.stem = _unit(3, 16, 5, 4)
        self.stages = nn.ModuleList([_Stage(16, fine, 2), _Stage(fine, middle, 2), _Stage(middle, coarse, 3)])
        self.narrow = nn.ModuleList([_unit(middle, fine, 1), _unit(coarse, middle, 1)])
        self.merge = nn.ModuleList([_unit(fine, fine), _unit(middle, middle)])
        self.heads = nn.ModuleList(nn.Conv2d(width, CELL, 1) for width in config.widths)
        for head in self.heads:
            head.get_parameter("bias").data[0] = -4  # few cells hold a face

    def _levels(self, x: Tensor) -> list[Tensor]:
        """For each stride, (n, cells, CELL)."""
        x = self.stem(x)
        maps = [x := stage(x) for stage in self.stages]
        for level in (1, 0):
            coarser = functional.interpolate(self.narrow[level](maps[level + 1]), scale_factor=2.0)
            maps[level] = self.merge[level](maps[level] + coarser)
        with torch.autocast(x.device.type, enabled=False):  # half precision is too coarse for landmarks
            outputs = [head(features.float()) for head, features in zip(self.heads, maps, strict=True)]
        return [output.permute(0, 2, 3, 1).reshape(len(x), -1, CELL) for output in outputs]

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self._levels(x), 1)

    def published(self, x: Tensor) -> dict[str, Tensor]:
        """The exported graph's outputs. YuNet's score is √(cls·obj), so one probability serves as both."""
        outputs: dict[str, Tensor] = {}
        for stride, cells in zip(STRIDES, self._levels(x), strict=True):
            parts = (cells[..., :1].sigmoid(), cells[..., :1].sigmoid(), cells[..., 1:5], cells[..., 5:])
            outputs |= {f"{name}_{stride}": part for name, part in zip(_PARTS, parts, strict=True)}
        return outputs

    def description(self) -> dict[str, Any]:
        """The manifest's fields that follow from the network."""
        output = Output(tuple(tuple(f"{name}_{stride}" for name in _PARTS) for stride in STRIDES), 16)
        return {"role": "detector", "input": self.config.input, "output": output, "threshold": THRESHOLD}
