"""The networks. Each is built from a small config, which its exported file records."""

from __future__ import annotations

from edgefr_export.networks.embedders import Embedder, EmbedderConfig
from edgefr_export.networks.lmfd import Lmfd, LmfdConfig

Config = LmfdConfig | EmbedderConfig
Network = Lmfd | Embedder


def build(config: Config) -> Network:
    """With random weights."""
    return Lmfd(config) if isinstance(config, LmfdConfig) else Embedder(config)
