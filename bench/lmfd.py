"""LMFD-PAD at batch 1: the released size against the whole network in eager torch, and lmfd-edge against SFace."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from bench.inputs import Setup
from bench.timing import Row, race


def run(setup: Setup) -> Iterator[Row]:
    frame = setup.frames()[0]
    for verifier in setup.verifiers(pad="lmfd-edge"):
        analysis, pipeline = verifier.analyze(frame), verifier.pipeline
        ours = partial(pipeline.run_crops, verifier.pack.pad[0], analysis.pad_crops)
        peers = {"one SFace embedding, the same backend": partial(pipeline.embed, [analysis.crop])}
        yield race(f"lmfd-edge, {verifier.backend}", ours, peers, setup.seconds)
    if find_spec("timm"):
        yield from _released(setup)


def _released(setup: Setup) -> Iterator[Row]:
    import torch

    from bench.torch_peers import settled
    from edgefr_export.augment import normalised
    from edgefr_export.exporting import export_model
    from edgefr_export.networks.lmfd import PRESETS, Lmfd

    def eager(network: Lmfd, crop: torch.Tensor) -> float:
        with torch.inference_mode():
            return network(normalised(crop.to(network.classify.weight.device), network.config.input))["logit"].item()

    network = settled(Lmfd(PRESETS["released"]), 224)
    with tempfile.TemporaryDirectory() as folder:
        export_model(network, Path(folder), "random weights")
        for verifier in setup.verifiers(pad=folder):
            (crop,), pipeline = verifier.analyze(setup.frames()[0]).pad_crops, verifier.pipeline
            peers = {}
            for name, layout in (("channels first", torch.contiguous_format), ("channels last", torch.channels_last)):
                whole = copy.deepcopy(network).to(pipeline.backend.device.name, memory_format=layout)
                peers[f"the whole network, eager fp32 torch, {name}"] = partial(eager, whole, torch.tensor(crop[None]))
            ours = partial(pipeline.run_crops, verifier.pack.pad[0], [crop])
            assert all(abs(peer() - ours().item()) < 0.02 for peer in peers.values()), "not the same work"
            yield race(f"LMFD-PAD at the released size, {verifier.backend}", ours, peers, setup.seconds)
