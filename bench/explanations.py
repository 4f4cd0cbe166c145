"""An explanation from two aligned crops, and from an enrolled reference and one crop."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench.inputs import Setup
from bench.peers import Stock, papers_loop
from bench.timing import Row, measure, row
from edgefr.demo import STRANGER


def run(setup: Setup) -> Iterator[Row]:
    for verifier in setup.verifiers():
        reference, probe = verifier.enroll(STRANGER), verifier.enroll(setup.frames()[0]).crop
        stock = Stock(verifier.pack, "default")  # one session has no other to compete with
        for width in (8, 1):
            explain = partial(verifier.explain, probe=probe, band=width, aligned=True)
            loop = partial(papers_loop, stock.embed, reference.crop, probe, width)
            scores = loop()
            assert np.allclose([band.delta for band in explain(reference).bands], scores[1:] - scores[0], atol=0.005)
            calls = {
                "two crops": partial(explain, reference.crop),
                "enrolled": partial(explain, reference),
                "loop": loop,
            }
            times = measure(calls, setup.seconds)
            peer = {"the paper's loop, ONNX Runtime on the CPU": times.pop("loop")}
            for name, ours in times.items():
                yield row(f"Explanation, width {width}, {name}, {verifier.backend}", ours, peer)
