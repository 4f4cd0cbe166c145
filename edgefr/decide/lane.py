"""A lane is one gate of several that share a verifier's weights."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from edgefr.core.settings import Settings
from edgefr.core.version import __version__
from edgefr.models.pack import Pack


class Lane:
    """A gate's name, its own settings, and the pack with the thresholds that those settings give."""

    def __init__(self, name: str, settings: Settings, pack: Pack) -> None:
        rules = settings.decision
        self.name, self.settings = name, settings
        self.pack = pack.with_thresholds(rules.match_threshold, rules.attack_threshold, rules.refer_margin)

    @cached_property
    def basis(self) -> dict[str, Any]:
        """What stands behind each of its decisions, and goes into their records."""
        manifests = [model.manifest for model in self.pack.models]
        return {
            "refer_margin": self.pack.refer_margin,
            "models": [{"role": item.role, "name": item.name, "sha256": item.sha256} for item in manifests],
            "settings": self.settings.to_dict(),
            "version": __version__,
        }
