"""Evaluation's throughput, on files."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench import peers
from bench.inputs import Setup
from bench.processes import Command
from bench.timing import Call, Case
from edgefr.tools.evaluate.embeddings import embed_photos
from edgefr.tools.evaluate.pad import score_presentations
from edgefr.tools.evaluate.pad_lists import read_presentations
from edgefr.tools.evaluate.tables import write_table

_COPIES = 8  # of each frame, each under its own name
_COUNT = 14 * _COPIES


def _files(setup: Setup) -> list[Path]:
    paths = [setup.folder / f"photo{number}.jpg" for number in range(_COUNT)]
    for path, source in zip(paths, setup.files() * _COPIES, strict=True):
        path.write_bytes(source.read_bytes())
    return paths


def _lists(setup: Setup) -> tuple[Path, Path]:
    paths, pairs, pad = _files(setup), setup.folder / "pairs.csv", setup.folder / "pad.csv"
    write_table(pairs, ("first", "second", "same"), ((*paths[n : n + 2], n // 2 % 2) for n in range(0, _COUNT, 2)))
    write_table(pad, ("image_path", "label"), ((path, ("bonafide", "attack")[n % 2]) for n, path in enumerate(paths)))
    return pairs, pad


def run(setup: Setup) -> Iterator[Case]:
    def embedding() -> Call:
        paths = _files(setup)
        return lambda: np.array(list(embed_photos(setup.verifier().pipeline, paths).values()))

    def stock_embedding(stock: peers.Stock) -> Call:
        paths = _files(setup)
        return lambda: np.array([stock.enroll(path.read_bytes()) for path in paths])

    def scoring() -> Call:
        return partial(score_presentations, setup.verifier().pipeline, read_presentations(_lists(setup)[1]))

    def stock_scoring(stock: peers.Stock) -> Call:
        def score(picture: np.ndarray) -> float:
            return stock.attack(picture, stock.detect(picture)[:4])

        paths = _files(setup)
        return lambda: np.array([score(peers.decode(path.read_bytes())) for path in paths])

    names = (peers.OPENVINO, peers.INT8, peers.OPENCV)
    others = setup.stocks(stock_embedding, names)
    yield Case(
        "Evaluate pairs, a photo, Python", embedding, others, lambda a, b: (a * b).sum(1).mean() > 0.85, per=_COUNT
    )
    others = setup.stocks(stock_scoring, names)
    yield Case(
        "Evaluate PAD, a frame, Python",
        scoring,
        others,
        lambda a, b: abs(a.values - b).mean() < 0.1,
        per=_COUNT,
        quick=True,
    )
    for index, (kind, item) in enumerate((("pairs", "photo"), ("pad", "frame"))):

        def command(kind: str = kind, index: int = index) -> Call:
            return Command("edgefr", "eval", kind, _lists(setup)[index], *setup.options)

        yield Case(f"`eval {kind}` on {_COUNT}, a {item}, command", command, per=_COUNT, quick=kind == "pad")
