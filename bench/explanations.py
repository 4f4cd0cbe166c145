"""Explanations of a match, from aligned crops, and of a suspected attack."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from bench import peers
from bench.inputs import Backend, Setup, title
from bench.timing import Call, Case, Timed
from bench.transactions import paced
from edgefr.core.bands import Bands
from edgefr.explain.masking import explain_attack
from edgefr.media.images import encode_image
from edgefr.tools.demo import STRANGER


def pair(setup: Setup) -> list[np.ndarray]:
    if not (path := setup.folder / "pair.npy").exists():
        np.save(path, [setup.verifier().enroll(photo).crop for photo in (STRANGER, setup.files()[0])])
    return list(np.load(path))


def explaining(verifier, crops: list[np.ndarray], width: float, enrolled: bool) -> Call:
    reference = verifier.enroll(crops[0], aligned=True).prepared(width) if enrolled else crops[0]
    return lambda: verifier.explain(reference, crops[1], width, aligned=True).to_dict()


def same(ours: dict, scores: np.ndarray, tolerance: float = 0.005) -> bool:
    if "(cpu" in ours["backend"] and peers.default_is_bf16():
        tolerance = 0.05 if ours["kind"] == "attack" else 0.015  # it moves those scores by up to 0.03 and 0.012
    return np.allclose([band["delta"] for band in ours["bands"]], scores[1:] - scores[0], atol=tolerance)


def loop(embed, crops: list[np.ndarray], width: float, enrolled: bool = False) -> Call:
    return peers.enrolled_loop(embed, *crops, width) if enrolled else partial(peers.papers_loop, embed, *crops, width)


def _match(setup: Setup, backend: Backend, width: float, enrolled: bool) -> Case:
    return Case(
        f"Explain, width {width}, {'enrolled' if enrolled else 'two crops'}, Python{title(backend)}",
        lambda: explaining(setup.verifier(backend), pair(setup), width, enrolled),
        _loops(setup, width, enrolled),
        same,
        backend=backend,
    )


def loop_engines() -> list[str]:
    """OpenVINO is by far the fastest at a loop of embeddings, so the others run only where it is missing."""
    return peers.installed([peers.OPENVINO, peers.INT8]) or [peers.ORT]


def named_as_loops(loops: dict) -> dict:
    return {f"the paper's loop, {name}": make for name, make in loops.items()}


def _loops(setup: Setup, width: float, enrolled: bool = False) -> dict:
    return named_as_loops(setup.stocks(lambda stock: loop(stock.embed, pair(setup), width, enrolled), loop_engines()))


def _after_a_verdict(setup: Setup) -> Call:
    verifier, frames = setup.verifier(), setup.frames()

    def call() -> Timed:
        decision = verifier.verify(verifier.enroll(STRANGER), paced(frames, 30))
        start = time.perf_counter()
        assert decision.explanation.kind == "match"
        return Timed(time.perf_counter() - start)

    return call


def _served(setup: Setup, width: float) -> Call:
    service, (first, second) = setup.service(), (encode_image(crop) for crop in pair(setup))
    return service.measured(
        lambda: service.ask("POST", "/v1/explain", reference=first, probe=second, band=width, aligned=True)
    )


def _attack(setup: Setup, width: float) -> Case:
    def ours() -> Call:
        verifier = setup.verifier()
        frame = verifier.analyze(setup.frames(count=1)[0])
        np.save(setup.folder / "pad crops.npy", frame.pad_crops)
        return lambda: explain_attack(verifier.pipeline, None, frame, Bands(width)).to_dict()

    def theirs(stock: peers.Stock) -> Call:
        crops = list(enumerate(np.load(setup.folder / "pad crops.npy")))
        return lambda: np.mean(
            [[stock.pad(n, item) for item in peers.without_each_band(crop, width)] for n, crop in crops], 0
        )

    return Case(
        f"Explain an attack, width {width}, Python", ours, named_as_loops(setup.stocks(theirs, loop_engines())), same
    )


def run(setup: Setup) -> Iterator[Case]:
    work = "From a flagged verdict to its explanation, Python"
    yield Case(work, partial(_after_a_verdict, setup), _loops(setup, 8))
    for width in (8, 1):
        for backend in setup.backends:
            yield from (_match(setup, backend, width, enrolled) for enrolled in (False, True))
        if setup.has_http:
            yield Case(
                f"Explain, width {width}, two crops, HTTP", partial(_served, setup, width), _loops(setup, width), same
            )
        yield _attack(setup, width)
