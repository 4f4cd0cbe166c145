"""The one timing helper, and the table."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

Call = Callable[[], object]

_ROUNDS = 4


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    p50: float
    p99: float | None = None
    samples: int = 1
    peer: str | None = None
    peer_p50: float | None = None
    peer_p99: float | None = None
    floor: float | None = None


def measure(calls: Mapping[str, Call], seconds: float) -> dict[str, np.ndarray]:
    """Milliseconds for each call. The calls take turns in rounds, so that a noisy machine slows all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            time.sleep(0.1)  # for the last one's threads to stop spinning
            call()
            end = time.perf_counter() + seconds / _ROUNDS
            while (start := time.perf_counter()) < end:
                call()
                samples[name].append(1000 * (time.perf_counter() - start))
    return {name: np.array(values) for name, values in samples.items()}


def row(
    work: str, ours: np.ndarray, peers: Mapping[str, np.ndarray], unit: str = "ms", floor: float | None = None
) -> Row:
    """The peer shown is the fastest."""
    p50, p99 = np.percentile(ours, [50, 99]).tolist()
    if not peers:
        return Row(work, unit, p50, p99, len(ours), floor=floor)
    best = min(peers, key=lambda name: float(np.median(peers[name])))
    peer_p50, peer_p99 = np.percentile(peers[best], [50, 99]).tolist()
    return Row(work, unit, p50, p99, len(ours), best, peer_p50, peer_p99, floor)


def race(work: str, ours: Call, peers: Mapping[str, Call], seconds: float) -> Row:
    times = measure({"": ours, **peers}, seconds)
    return row(work, times.pop(""), times)


HEADER = (
    "| Work | p50 | p99 | n | Alternative | Its p50 | Its p99 | Ratio | Floor |\n|---|--:|--:|--:|---|--:|--:|--:|--:|"
)


def line(item: Row) -> str:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"

    ratio = "" if item.peer_p50 is None else f"{item.peer_p50 / item.p50:.1f}×"
    ours = [f"{item.work} ({item.unit})", number(item.p50), number(item.p99), str(item.samples)]
    theirs = [item.peer or "", number(item.peer_p50), number(item.peer_p99), ratio, number(item.floor)]
    return f"| {' | '.join(ours + theirs)} |"
