"""Two models that a GPU runs as one grouped network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from edgefr.models.manifest import Model, Output

# The models that have been shown to share their layers. Grouping any others could only put two branches in a row.
_GROUPED = {"minifasnet-v2", "minifasnet-v1se"}


@dataclass(frozen=True)
class ModelPair(Model):
    """Two models as one network. Its input is the planes of both, and its output the values of both."""

    members: tuple[Model, ...]

    @classmethod
    def of(cls, first: Model, second: Model) -> ModelPair:
        manifest = msgspec.structs.replace(
            first.manifest,
            name=f"{first.manifest.name} + {second.manifest.name}",
            output=Output(None, first.manifest.output.width + second.manifest.output.width),
        )
        return cls(manifest, (), (first, second))


def members_of(model: Model) -> tuple[Model, ...]:
    return model.members if isinstance(model, ModelPair) else (model,)


def grouped(models: Sequence[Model]) -> list[Model]:
    """The same models in the same order, with neighbours that can share one network paired."""
    networks: list[Model] = []
    for model in models:
        last = networks[-1] if networks else None
        if last and {last.manifest.name, model.manifest.name} == _GROUPED and last.crop.size == model.crop.size:
            networks[-1] = ModelPair.of(last, model)
        else:
            networks.append(model)
    return networks
