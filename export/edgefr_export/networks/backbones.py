"""timm's networks, with ImageNet's weights or random ones."""

from __future__ import annotations

import logging
from typing import Any

import timm
from torch import nn

from edgefr.core.errors import ModelError

IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_PERMISSIVE = ("apache-2.0", "mit", "bsd-3-clause")


def backbone(name: str, pretrained: bool, **options: Any) -> Any:
    """It gives a list of feature maps, one for each stage."""
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier's weights, which are not wanted
    try:
        network: Any = timm.create_model(name, pretrained, features_only=True, **options)
    except Exception as error:  # timm's, and those of the hub's client
        advice = "; with no network, pass --no-pretrained" if pretrained else ""
        raise ModelError(f"cannot load the backbone {name} ({str(error)[:200]}){advice}") from error
    network.weights_licence = network.pretrained_cfg.get("license") if pretrained else None
    return network


def restrictions(network: nn.Module) -> tuple[str, ...]:
    """Returns the licences of the network's pretrained backbones that limit its use.

    A permissive one is left out: as a new model's only terms, it would hide that its training data has terms too.
    """
    licences = {getattr(module, "weights_licence", None) for module in network.modules()}
    return tuple(sorted(name for name in licences if name and name.lower() not in _PERMISSIVE))
