"""The networks. Each is built from a small config, which its exported file records."""

from __future__ import annotations

from edgefr_export.networks.detector import Detector, DetectorConfig
from edgefr_export.networks.embedders import Embedder, EmbedderConfig
from edgefr_export.networks.lmfd import Lmfd, LmfdConfig

Config = LmfdConfig | EmbedderConfig | DetectorConfig
Network = Lmfd | Embedder | Detector


def build(config: Config) -> Network:
    """With random weights."""
    if isinstance(config, DetectorConfig):
        return Detector(config)
    return Lmfd(config) if isinstance(config, LmfdConfig) else Embedder(config)
