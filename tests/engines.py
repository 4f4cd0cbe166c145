"""Builds real engines with TensorRT-RTX, which needs no GPU for that."""

import collections
import tempfile
from pathlib import Path

import pytest

from edgefr.backends.trt_engines import Engines, profile_for
from edgefr.graph.precision import to_int8
from edgefr.graph.prepare import prepare
from edgefr.models.pairs import grouped
from edgefr.models.store import read_model
from edgefr.tools.quantize import _as_model


def assert_engines_build(*models, int8=False):
    """In fp32 for a frame, in fp16 for a frame and for explanations, and on request in int8."""
    pytest.importorskip("tensorrt_rtx")
    full, half = Engines("tensorrt-rtx", False, ""), Engines("tensorrt-rtx", True, "")
    for pair in set(grouped(models)) - set(models):
        assert half.plan(pair, profile_for(pair, (1, 6, pair.crop.size, pair.crop.size)))[1:4] == b"trt"
    for model in models:
        detector = model.manifest.role == "detector"
        shapes = (
            [(1, 3, side, side) for side in (320, 640)]
            if detector
            else [(n, 3, *[model.crop.size] * 2) for n in (1, 22)]
        )
        frame, large = (profile_for(model, shape) for shape in shapes)
        plans = [full.plan(model, frame), half.plan(model, frame), half.plan(model, large)]
        plans += [half.plan(view, frame) for view in model.views().values()]
        if int8 and not detector:
            graph = prepare(read_model(model), model.manifest)
            to_int8(graph, collections.defaultdict(lambda: 6.0))  # building does not depend on the ranges
            with tempfile.TemporaryDirectory() as folder:
                plans.append(half.plan(_as_model(model, graph, model.manifest.output.width, Path(folder)), large))
        assert all(plan[1:4] == b"trt" for plan in plans)
