"""The networks. Each is built from a small config, which its exported file records."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from edgefr_export.networks.detector import Detector, DetectorConfig
from edgefr_export.networks.embedders import Embedder, EmbedderConfig
from edgefr_export.networks.lmfd import FrozenLmfdConfig, Lmfd, LmfdConfig

Config = LmfdConfig | FrozenLmfdConfig | EmbedderConfig | DetectorConfig
Network = Lmfd | Embedder | Detector


def build(config: Config, folders: Sequence[Path] = ()) -> Network:
    """With random weights, but for a frozen backbone's, which are looked for in `folders`."""
    if isinstance(config, DetectorConfig):
        return Detector(config)
    return Lmfd(config, folders=folders) if isinstance(config, LmfdConfig) else Embedder(config)
