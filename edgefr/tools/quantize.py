"""An int8 copy of a pack, from a folder of calibration images."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from tqdm import tqdm

from edgefr.core.errors import InputError, ModelError
from edgefr.engine.pipeline import Pipeline
from edgefr.graph.graph import Graph, Node
from edgefr.graph.precision import is_quantized, quantizable, to_int8
from edgefr.graph.prepare import prepare
from edgefr.media.images import has_image_suffix, load_image
from edgefr.models.manifest import INPUT, OUTPUT, Model, Output, write_model
from edgefr.models.pack import Calibration, Pack
from edgefr.models.store import read_model
from edgefr.tools.evaluate.pad_lists import media_files

MIN_FACES, MAX_IMAGES = 16, 500
_LOWEST_OPSET = 13  # for Q/DQ by channel


def _as_model(original: Model, graph: Graph, width: int, folder: Path) -> Model:
    data, manifest = graph.serialize(), original.manifest
    manifest = msgspec.structs.replace(
        manifest,
        name=f"{manifest.name}-int8",
        file="model.onnx",
        sha256=hashlib.sha256(data).hexdigest(),
        input=msgspec.structs.replace(manifest.input, tensor=INPUT),
        output=Output(OUTPUT, width, manifest.output.bona_fide),
        url=None,
        threshold=None,
        insight=None,
    )
    write_model(folder / manifest.sha256, manifest, data)
    return Model(manifest, (folder / manifest.sha256,))


def _quantized(pipeline: Pipeline, model: Model, crops: Sequence[np.ndarray], scratch: Path) -> Model:
    graph = prepare(read_model(model), model.manifest)
    names = list(dict.fromkeys(node.inputs[0] for node in quantizable(graph)))
    if is_quantized(graph) or not names or graph.opset < _LOWEST_OPSET:
        raise ModelError(f"{model.manifest.name} is int8 already, has nothing to quantise, or has an opset under 13")
    # The same network, with each of those tensors' largest magnitude as its output.
    nodes = [node for node in graph.nodes if OUTPUT not in node.outputs]
    axes = np.array([1, 2, 3], np.int64)
    meter = replace(graph, nodes=nodes, weights=graph.weights | {"meter/axes": axes})
    for name in names:
        reduced = (["meter/axes"], {}) if graph.opset >= 18 else ([], {"axes": axes.tolist()})
        nodes += [
            Node("Abs", [name], [f"{name}/abs"]),
            Node("ReduceMax", [f"{name}/abs", *reduced[0]], [f"{name}/max"], reduced[1]),
        ]
    nodes.append(Node("Concat", [f"{name}/max" for name in names], [OUTPUT], {"axis": 1}))
    meter.prune()
    measuring = _as_model(model, meter, len(names), scratch)
    peaks = [
        pipeline.run_crops(measuring, [crop])[0, 0]
        for crop in tqdm(crops, model.manifest.name, leave=False, disable=None)
    ]
    # Not the very largest: one odd picture would coarsen every step.
    to_int8(graph, dict(zip(names, np.percentile(peaks, 95, axis=0).tolist(), strict=True)))
    return _as_model(model, graph, model.manifest.output.width, scratch)


def quantize_pack(
    pipeline: Pipeline, images: Path, roles: Collection[str], keep_thresholds: bool, scratch: Path
) -> Pack:
    """The models are written under `scratch`. They are other files, so their thresholds lapse unless kept."""
    files = list(filter(has_image_suffix, media_files(images)))
    spread = [files[index] for index in np.linspace(0, len(files) - 1, min(len(files), MAX_IMAGES)).astype(int)]
    frames = [frame for path in spread if (frame := pipeline.analyze(load_image(path), search=True, embed=False)).face]
    if len(frames) < MIN_FACES:
        raise InputError(f"expected {MIN_FACES} or more images with a face in {images}, got {len(frames)}")

    def carried(old: Calibration | None, models: Sequence[Model]) -> Calibration | None:
        return (
            Calibration(old.threshold, tuple(model.manifest.sha256 for model in models))
            if old and keep_thresholds
            else None
        )

    pack = pipeline.pack
    if "embedder" in roles:
        embedder = _quantized(
            pipeline, pack.embedder, [frame.crop for frame in frames if frame.crop is not None], scratch
        )
        pack = replace(pack, embedder=embedder, match=carried(pack.match, [embedder]))
    if "pad" in roles:
        pads = [
            pad if pad.manifest.backbone else _quantized(pipeline, pad, [f.pad_crops[slot] for f in frames], scratch)
            for slot, pad in enumerate(pack.pad)  # a backbone is no row of convolutions, and is not ours to rewrite
        ]
        pack = replace(pack, pad=tuple(pads), attack=carried(pack.attack, pads))
    return pack
