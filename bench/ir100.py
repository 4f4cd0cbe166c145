"""Explanations with a 100-layer embedder, beside the paper's loop and the strongest alternative."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from bench import peers
from bench.explanations import explaining, loop, loop_engines, named_as_loops, pair, same
from bench.inputs import Backend, Setup, title
from bench.timing import Call, Case
from edgefr.core.bands import Bands


def exported(folder: Path, kind: str) -> Path:
    """By another process, so that torch is no part of this one's memory."""
    if not (folder / kind).exists():
        with tempfile.TemporaryDirectory(dir=folder) as unfinished:  # an export that is cut short is never used
            subprocess.run([sys.executable, "-m", "bench.torch_peers", kind, Path(unfinished, kind)], check=True)
            Path(unfinished, kind).rename(folder / kind)
    return folder / kind


def _planes(crop: np.ndarray) -> np.ndarray:
    return cv2.dnn.blobFromImage(crop, 1 / 127.5, mean=(127.5,) * 3, swapRB=True)


def _on_the_cpu(setup: Setup, name: str, width: float, enrolled: bool) -> Call:
    run = peers.network(exported(setup.folder, "ir100") / "model.onnx", name, setup.folder / "compiled")

    def embed(crop: np.ndarray) -> np.ndarray:
        values = run(_planes(crop))[0]
        return values / np.linalg.norm(values)

    return loop(embed, pair(setup), width, enrolled)


def _eager(setup: Setup, width: float) -> Call:
    import torch

    from bench.torch_peers import random_network

    network = random_network("ir100").to("cuda")

    def embed(crop: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            values = network(torch.from_numpy(_planes(crop)).to("cuda"))[0].cpu().numpy()
        return values / np.linalg.norm(values)

    return partial(peers.papers_loop, embed, *pair(setup), width)


def _compiled(setup: Setup, width: float) -> Call:
    import torch

    from bench.torch_peers import batched_cufft, graphed, random_network

    network = random_network("ir100").to("cuda", torch.float16, memory_format=torch.channels_last)
    compiled = torch.compile(network, dynamic=False)
    masked = batched_cufft(torch.tensor(np.array(pair(setup)), device="cuda"), Bands(width), 127.5)

    def scores() -> torch.Tensor:
        embeddings = compiled(masked().contiguous(memory_format=torch.channels_last)).float()
        return torch.nn.functional.cosine_similarity(*embeddings.chunk(2))

    return graphed(scores)


def _cases(setup: Setup, backend: Backend, width: float, enrolled: bool) -> Iterator[Case]:
    def ours() -> Call:
        return explaining(
            setup.verifier(backend, embedder=exported(setup.folder, "ir100")), pair(setup), width, enrolled
        )

    work = f"Explain, IR-100, width {width}, {'enrolled' if enrolled else 'two crops'}, Python{title(backend)}"
    if backend[0] == "cpu":
        if width > 1:  # narrower bands only repeat the same work, for minutes
            loops = {name: partial(_on_the_cpu, setup, name, width, enrolled) for name in loop_engines()}
            yield Case(work, ours, named_as_loops(loops), same, backend=backend)
        return
    close = partial(same, tolerance=0.01)
    yield Case(work, ours, {"the paper's loop, eager fp32": partial(_eager, setup, width)}, close, backend=backend)
    compiled = {"batched cuFFT and a compiled fp16 network, in one graph": partial(_compiled, setup, width)}
    yield Case(f"{work}, beside the strongest alternative", ours, compiled, close, backend=backend)


def run(setup: Setup) -> Iterator[Case]:
    if find_spec("timm"):
        for width, enrolled in ((8, False), (8, True), (1, True)):
            for backend in setup.backends:
                yield from _cases(setup, backend, width, enrolled)
