"""From a model's file to the graph that a backend runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgefr.models.manifest import Model
from edgefr.models.pairs import ModelPair, members_of
from edgefr.models.store import read_model

if TYPE_CHECKING:
    from edgefr.graph.graph import Graph

# The modules whose code `load_graph`'s result depends on.
GRAPH_CODE = (
    "edgefr.models.backbone",
    "edgefr.models.pairs",
    *(f"edgefr.graph.{name}" for name in ("loading", "graph", "prepare", "heads", "grouping", "precision")),
)


def load_graph(
    model: Model, half: bool = False, half_input: bool = True, keep_int8: bool = False, half_products: bool = False
) -> Graph:
    """The graph that backends run. With `half` it computes in float16: see `to_half`, and `prepare` for `keep_int8`."""
    # Importing onnx takes longer than the rest of a start, so it waits for a miss in the cache.
    from edgefr.graph.grouping import group_networks
    from edgefr.graph.heads import merge_heads
    from edgefr.graph.precision import to_half
    from edgefr.graph.prepare import prepare, unusable_as_model_error

    graphs = [prepare(read_model(each), each.manifest, keep_int8, each.folders) for each in members_of(model)]
    with unusable_as_model_error(model.manifest):
        graph = group_networks(*graphs) if isinstance(model, ModelPair) else graphs[0]
        if model.manifest.role == "detector":
            merge_heads(graph)
        if half:
            to_half(graph, half_input, half_products)
    return graph
