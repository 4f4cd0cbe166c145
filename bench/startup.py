"""Whole commands, from a warm cache: Python's start, the models' loading, and the work."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

from bench import peers
from bench.inputs import PAD, Setup
from bench.processes import Command, Service
from bench.timing import Call, Case, Timed, process_status
from bench.transactions import over_http
from edgefr.tools.demo import STRANGER


def _same(ours: dict, theirs: dict) -> bool:
    return abs(ours.get("match_score", ours.get("score", 1)) - theirs["score"]) < 0.1


def _first_served(setup: Setup) -> Call:
    photo, *frames = (path.read_bytes() for path in setup.files())

    def call() -> Timed:
        start = time.perf_counter()
        with Service(setup.options, setup.folder) as service:
            over_http(service, frames, reference=photo)
            spent, peak = time.perf_counter() - start, process_status("VmHWM", service.process.pid)
        call.peak = lambda: peak
        return Timed(spent)

    return call


def run(setup: Setup) -> Iterator[Case]:
    files, large = setup.files(), setup.files(4000, 3000, 2)
    rows = {  # our words, and the alternative's
        "Start to a first decision": (["verify", files[0], files[0].parent], None),
        "Start to a first decision, `--pad minifasnet`": (
            ["verify", files[0], files[0].parent, "--pad", PAD],
            ["verify", files[0], *files[:5]],
        ),
        "Start to a flagged decision, explained": (["verify", STRANGER, files[0].parent], None),
        "Enrol, with masked embeddings": (["enroll", files[0], "-o", setup.folder / "reference"], None),
        "Compare 0.3 MP photos": (["compare", *files[:2]],) * 2,
        "Compare 12 MP photos": (["compare", *large], ["compare reduced", *large]),
        "Explain, width 8": (["explain", STRANGER, files[0]],) * 2,
        "Explain, width 1, with a plot": (
            ["explain", STRANGER, files[0], "--band", 1, "--plot", setup.folder / "a.png"],
            None,
        ),
        "PAD on 14 frames": (["pad", files[0].parent], None),
    }
    yield Case("`--help`, command", partial(Command, "edgefr", "--help"), precision="")
    for work, (words, theirs) in rows.items():
        others = {
            name: partial(Command, "bench.peers", name, theirs[0], *setup.model_files(), *theirs[1:])
            for name in peers.installed([peers.OPENVINO, peers.OPENCV])
            if theirs
        }
        yield Case(
            f"{work}, command",
            partial(Command, "edgefr", *words, *setup.options, "--json"),
            others,
            _same,
            quick=words[0] in ("verify", "pad"),
        )
    if setup.has_http:
        yield Case("Start to a first decision, HTTP", partial(_first_served, setup), quick=True)
