"""The networks. Each is built from a small config, which its exported file records."""

from __future__ import annotations

from edgefr_export.networks.lmfd import Lmfd, LmfdConfig

Config = LmfdConfig
Network = Lmfd


def build(config: Config) -> Network:
    """With random weights."""
    return Lmfd(config)
