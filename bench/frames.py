"""A frame in host memory to its scores, through every stage."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from bench.inputs import Setup
from bench.peers import SETTINGS, Stock
from bench.timing import Call, Row, race


def cycling(work: Callable[[np.ndarray], object], pictures: list[np.ndarray]) -> Call:
    stream = itertools.cycle(pictures)
    return lambda: work(next(stream))


def run(setup: Setup) -> Iterator[Row]:
    for verifier in setup.verifiers():
        stocks = {f"OpenCV + ONNX Runtime on the CPU, {name}": Stock(verifier.pack, name) for name in SETTINGS}
        for width, height in ((640, 480), (1920, 1080), (3840, 2160)):
            pictures = setup.frames(width, height)
            for stock in stocks.values():
                assert stock.frame(pictures[0])[1] @ verifier.analyze(pictures[0]).embedding > 0.85, "not the same work"
            peers = {name: cycling(stock.frame, pictures) for name, stock in stocks.items()}
            work = f"Frame, {width}×{height}, {verifier.backend}"
            yield race(work, cycling(verifier.analyze, pictures), peers, setup.seconds)
