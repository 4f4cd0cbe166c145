"""LMFD-PAD at batch 1: the released size against the whole network in eager torch, and lmfd-edge."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np

from bench.inputs import Backend, Setup, title
from bench.ir100 import exported
from bench.timing import Call, Case


def _scoring(setup: Setup, backend: Backend, released: bool) -> Call:
    verifier = setup.verifier(backend, pad=exported(setup.folder, "lmfd") if released else "lmfd-edge")
    crops = verifier.analyze(setup.files()[0]).pad_crops
    np.save(setup.folder / "lmfd crop.npy", crops)
    return partial(verifier.pipeline.run_crops, verifier.pack.pad[0], crops)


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


def _same_logit(ours: np.ndarray, theirs: float, half: bool) -> bool:
    """Random weights give a logit of about 40, where neighbouring values of float16 are 0.03 apart."""
    return math.isclose(ours.item(), theirs, abs_tol=0.02, rel_tol=0.01 if half else 0)


def run(setup: Setup) -> Iterator[Case]:
    for backend in setup.backends:
        yield Case(f"`lmfd-edge`, Python{title(backend)}", partial(_scoring, setup, backend, False))
        if find_spec("timm"):
            layouts = ("contiguous_format", "channels_last")
            eager = {
                f"eager torch, {layout.replace('_', ' ')}": partial(_eager, setup, backend, layout)
                for layout in layouts
            }
            work, ours = (
                f"LMFD-PAD at the released size, Python{title(backend)}",
                partial(_scoring, setup, backend, True),
            )
            yield Case(work, ours, eager, partial(_same_logit, half=backend[0] == "cuda"))
