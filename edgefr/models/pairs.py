"""What a backend is asked to run: one model, or two that are grouped into one network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from edgefr.models.manifest import Model, Output
from edgefr.models.store import read_model

if TYPE_CHECKING:
    from edgefr.graph.graph import Graph

# The models that have been shown to share their layers. Grouping any others could only put two branches in a row.
_GROUPED = {"minifasnet-v2", "minifasnet-v1se"}

# The modules whose code `load_graph`'s result depends on.
GRAPH_CODE = tuple(
    f"edgefr.models.{name}" for name in ("networks", "graph", "prepare", "heads", "grouping", "precision")
)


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


def load_graph(
    model: Model, half: bool = False, half_input: bool = True, keep_int8: bool = False, half_products: bool = False
) -> Graph:
    """The graph that backends run. With `half` it computes in float16: see `to_half`, and `prepare` for `keep_int8`."""
    # Importing onnx takes longer than the rest of a start, so it waits for a miss in the cache.
    from edgefr.graph.grouping import group_networks
    from edgefr.graph.heads import merge_heads
    from edgefr.graph.precision import to_half
    from edgefr.graph.prepare import prepare, unusable_as_model_error

    graphs = [prepare(read_model(member), member.manifest, keep_int8) for member in members_of(model)]
    with unusable_as_model_error(model.manifest):
        graph = group_networks(*graphs) if isinstance(model, ModelPair) else graphs[0]
        if model.manifest.role == "detector":
            merge_heads(graph)
        if half:
            to_half(graph, half_input, half_products)
    return graph
