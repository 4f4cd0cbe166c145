"""LMFD-PAD at batch 1. On a CPU the alternative runs the very same graph, and on a GPU it is eager torch."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np

import edgefr
from bench import peers
from bench.inputs import Backend, Setup, title
from bench.ir100 import exported
from bench.timing import Call, Case
from edgefr.backends.base import describe

_RELEASED = "LMFD-PAD at the released size"


def _verifier(setup: Setup, backend: Backend, name: str, **options: str) -> edgefr.Verifier:
    pad = exported(setup.folder, "lmfd") if name == _RELEASED else name.strip("`")
    return setup.verifier(backend, pad=pad, **options)


def _scoring(setup: Setup, backend: Backend, name: str) -> Call:
    verifier = _verifier(setup, backend, name)
    crops = verifier.analyze(setup.files()[0]).pad_crops
    np.save(setup.folder / "lmfd crop.npy", crops)
    return partial(verifier.pipeline.run_crops, verifier.pack.pad[0], crops, quick=True)


def _ran_on(setup: Setup, backend: Backend, name: str) -> str:
    verifier = _verifier(setup, backend, name)
    return describe(verifier.pipeline.backend, verifier.pack.pad)


def _on_the_cpu(setup: Setup, backend: Backend, name: str, engine: str) -> Call:
    model, (crop,) = _verifier(setup, backend, name).pack.pad[0], np.load(setup.folder / "lmfd crop.npy")
    run, spec = peers.network(setup.plain_file(model), engine, setup.folder / "compiled"), model.manifest.input
    return lambda: run(peers.normalised(crop, spec.mean, spec.std)).item()


def _eager(setup: Setup, backend: Backend, layout: str) -> Call:
    import torch

    from bench.torch_peers import random_network
    from edgefr_export.augment import normalised

    network = random_network("lmfd").to(backend[0], memory_format=getattr(torch, layout))
    crop = torch.tensor(np.load(setup.folder / "lmfd crop.npy"))

    def call() -> float:
        with torch.inference_mode():
            return network(normalised(crop.to(backend[0]), network.config.input))["logit"].item()

    return call


def _same_logit(ours: np.ndarray, theirs: float) -> bool:
    """bf16 moves a logit by up to 0.15. Random weights may give one of about 40."""
    return math.isclose(ours.item(), theirs, abs_tol=0.3, rel_tol=0.02)


def _same_in_fp32(setup: Setup, backend: Backend, name: str, *_: object) -> bool:
    """Random weights give a logit that is a small difference of large sums, of which bf16 and int8 keep nothing."""
    verifier = _verifier(setup, backend, name, precision="fp32")
    ours = verifier.pipeline.run_crops(verifier.pack.pad[0], np.load(setup.folder / "lmfd crop.npy"))
    return _same_logit(ours, _on_the_cpu(setup, backend, name, peers.ORT)())


def run(setup: Setup) -> Iterator[Case]:
    for backend in setup.backends:
        for name in ("`lmfd-dinov2`", "`lmfd-edge`", *[_RELEASED] * bool(find_spec("timm"))):
            others, same = {}, _same_logit
            if backend[0] == "cpu":
                engines = peers.installed([peers.OPENVINO, peers.INT8]) or [peers.ORT]
                others = {engine: partial(_on_the_cpu, setup, backend, name, engine) for engine in engines}
                same = partial(_same_in_fp32, setup, backend, name) if name == _RELEASED else same
            elif name == _RELEASED:
                others = {
                    f"eager torch, {layout.replace('_', ' ')}": partial(_eager, setup, backend, layout)
                    for layout in ("contiguous_format", "channels_last")
                }
            ours, ran_on = (partial(work, setup, backend, name) for work in (_scoring, _ran_on))
            yield Case(
                f"{name}, Python{title(backend)}", ours, others, same, quick=True, backend=backend, ran_on=ran_on
            )
