"""How a network is optimised. Each field is also a command-line option."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from edgefr.core.errors import InputError


def _option(default: Any, text: str, *choices: str) -> Any:
    return field(default=default, metadata={"help": text, "choices": choices or None})


@dataclass(frozen=True)
class Recipe:
    """The defaults are the LMFD-PAD paper's."""

    epochs: int = _option(100, "at most")
    patience: int = _option(15, "stop after this many epochs without a lower held-out loss")
    batch: int = _option(32, "over all processes")
    optimizer: str = _option("sgd", "sgd has a momentum of 0.9", "sgd", "adamw")
    rate: float = _option(0.001, "the learning rate")
    schedule: str = _option("exponential", "0.995 an epoch, or a warm-up and a cosine", "exponential", "cosine")
    weight_decay: float = _option(0.0001, "")
    freeze_norms: bool = _option(False, "keep batch norms' statistics, for fine-tuning on little data")
    amp: str = _option("auto", "auto is mixed fp16 on a GPU and fp32 on a CPU", "auto", "fp32", "fp16", "bf16")
    workers: int = _option(1, "processes that prepare samples")
    seed: int = _option(0, "")

    MAY_CHANGE: ClassVar = ("epochs", "patience", "workers")  # when a run is resumed

    def __post_init__(self) -> None:
        least = {"epochs": 1, "patience": 1, "batch": 2, "rate": 1e-12, "weight_decay": 0, "workers": 0, "seed": 0}
        for name, limit in least.items():
            if not limit <= getattr(self, name) < math.inf:
                raise InputError(f"expected {name} to be at least {limit}, got {getattr(self, name)}")

    def rate_at(self, epoch: float) -> float:
        if self.schedule == "exponential":
            return self.rate * 0.995 ** int(epoch)
        done = epoch / self.epochs
        return self.rate * min(1, 0.05 + done / 0.03) * (1 + math.cos(math.pi * done)) / 2
