"""Training's time for one sample, from files to the optimiser's step, with the manual's settings for each network."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bench.inputs import Setup
from bench.timing import Call, Case

_SAMPLES = 256


def _detector(setup: Setup):
    from edgefr_export.detector.labels import label
    from edgefr_export.detector.task import DetectorTask
    from edgefr_export.networks.detector import Detector, DetectorConfig

    teacher, paths = setup.verifier(("cpu", "onnxruntime")).pipeline, setup.files()
    sources, network = (
        list(zip(paths, label(teacher.backend, teacher.pack.detector, paths), strict=True)),
        Detector(DetectorConfig()),
    )
    return network, DetectorTask(network.config.input, sources, sources, {}, _SAMPLES), {"amp": "bf16"}


def _embedder(setup: Setup):
    from edgefr.tools.evaluate.pair_lists import Photo
    from edgefr_export.embedder.crops import Crops
    from edgefr_export.embedder.heads import DistillationHead
    from edgefr_export.embedder.tasks import DistillationTask, WithHead
    from edgefr_export.networks.embedders import Embedder, EmbedderConfig

    teacher, network = setup.verifier().pipeline, Embedder(EmbedderConfig("edge", 128))
    crops = Crops([Photo(path, path.stem) for path in setup.files()], 112, teacher, setup.folder / "crops")
    numbers = np.arange(len(crops.photos))
    task = DistillationTask(network.config.input, crops, numbers, numbers, numbers, {}, _SAMPLES, 0, [teacher])
    return WithHead(network, DistillationHead(128, [128])), task, {"amp": "bf16", "batch": 64}


def _pad(setup: Setup):
    from edgefr_export.networks.lmfd import PRESETS, Lmfd
    from edgefr_export.pad.faces import Sample
    from edgefr_export.pad.task import PadTask, Pool

    network, box = Lmfd(PRESETS["lmfd-edge"]), setup.verifier().analyze(setup.files()[0]).face.box
    pool = Pool([Sample(path, box, bool(number % 2)) for number, path in enumerate(setup.files())])
    return network, PadTask(network.config.input, pool, pool, {}, _SAMPLES, 0, "bce", True, None), {}


def _epoch(setup: Setup, build) -> Call:
    import torch

    from edgefr_export.loop import fit
    from edgefr_export.recipe import Recipe

    torch.set_flush_denormal(True)
    model, task, options = build(setup)
    task.validate = lambda model: {"loss": 0.0}
    recipe = Recipe(epochs=1, optimizer="adamw", workers=0, **options)

    def call() -> None:
        getattr(task, "_taught", {}).clear()  # or the teacher would work in the first call only
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            fit(model, task, recipe, Path(folder), torch.device(setup.backends[0][0]))

    return call


def run(setup: Setup) -> Iterator[Case]:
    if find_spec("timm"):
        for name, build in (
            ("the detector", _detector),
            ("the edge embedder, from SFace", _embedder),
            ("`lmfd-edge`", _pad),
        ):
            yield Case(f"Train {name}, a sample", partial(_epoch, setup, build), per=_SAMPLES, precision="")
