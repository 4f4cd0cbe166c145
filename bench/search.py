"""A gallery of 100,000 entries: its search beside FAISS's flat index, and its opening. `python -m bench.search`

It needs `faiss-cpu`. With `--cpu-time` it counts this process's CPU time on one thread, for a machine that is busy.
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import faiss
import numpy as np

import edgefr
from bench.timing import HEADER, Call, Timed, line, measure, row
from edgefr.engine.scores import unit
from edgefr.gallery.gallery import CANDIDATES
from edgefr.tools.demo import HOLDER, simulated_camera


def timed(clock: Callable[[], float], call: Call) -> Timed:
    start = clock()
    call()
    return Timed(clock() - start)


def deciding_frame(verifier: edgefr.Verifier, gallery: edgefr.Gallery, frames: list[np.ndarray]) -> Timed:
    """Returns all that the search took in a transaction's last frame, when the networks have just filled the caches."""
    transaction = verifier.transaction(gallery, explain="never")
    for frame in frames:
        before = transaction._timings.get("search", 0)
        if (decision := transaction.push(frame, 0).decision) is not None:
            assert decision.candidates[0].subject == "holder"
            return Timed((transaction._timings["search"] - before) / 1000)
    raise AssertionError("the transaction did not decide")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=2, help="for each side of each row")
    parser.add_argument("--cpu-time", action="store_true")
    args = parser.parse_args()
    if args.cpu_time:
        faiss.omp_set_num_threads(1)
        mock.patch("edgefr.core.results.time", SimpleNamespace(perf_counter=time.process_time)).start()
    clock = time.process_time if args.cpu_time else time.perf_counter
    verifier = edgefr.Verifier("cpu", threads=1 if args.cpu_time else None)
    holder, random = verifier.enroll(HOLDER), np.random.default_rng(0)
    strangers = unit(random.normal(size=(args.size - 1, len(holder.embedding))))
    queries = unit(random.normal(size=(64, len(holder.embedding))))
    flat = faiss.IndexFlatIP(len(holder.embedding))
    flat.add(np.vstack([strangers, holder.embedding]))
    names = [*map(str, range(len(strangers))), "holder"]
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        for title, key in (("plain", None), ("encrypted", edgefr.Key(random.bytes(32)))):
            gallery = edgefr.Gallery(folder := Path(scratch, title), key)
            references = (edgefr.Reference(holder.embedder, holder.size, vector, None) for vector in strangers)
            gallery.add_many(zip(names, references, strict=False))
            gallery.add("holder", holder)
            opening = measure({"": partial(timed, clock, partial(edgefr.Gallery, folder, key))}, args.seconds)[""]
            print(line(row(f"Open {args.size:,} entries, {title}", opening, {})), flush=True)

        for query in queries:
            ours = [candidate.subject for candidate in gallery.search(query).candidates]
            assert ours == [names[number] for number in flat.search(query[None], CANDIDATES)[1][0]], "not the same work"
        query = itertools.cycle(queries).__next__
        calls = {"": lambda: gallery.search(query()), "FAISS flat": lambda: flat.search(query()[None], CANDIDATES)}
        times = measure({name: partial(timed, clock, call) for name, call in calls.items()}, args.seconds)
        print(line(row("One search", times.pop(""), times)), flush=True)
        frames = list(simulated_camera(HOLDER))
        added = measure({"": partial(deciding_frame, verifier, gallery, frames)}, 4 * args.seconds)[""]
        print(line(row("Added to the deciding frame", added, {})))


if __name__ == "__main__":
    main()
