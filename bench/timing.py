"""The one timing helper, and the table."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], Any]
Make = Callable[[], Call]  # loads what one side needs, and nothing of the other's

_ROUNDS = 4


@dataclass(frozen=True)
class Case:
    """One row. A call that runs in another process has a `peak()`; one that times itself returns `Timed`."""

    work: str
    ours: Make
    peers: Mapping[str, Make] = field(default_factory=dict)  # the fastest is shown, and the fastest in int8
    same: Callable[[Any, Any], bool] | None = None  # of our result and a peer's, where the calls give one
    floor: Callable[[], float] | None = None
    per: int = 1  # the items in one call
    quick: bool = False  # whether our networks run as a frame's do, and not as finely as an explanation's
    backend: tuple[str, str] | None = None  # by default, the first
    ran_on: Callable[[], str] | None = None  # what results name, for networks that may be finer than a frame's
    precision: str = "auto"  # that our backend is asked for, or nothing where none runs the work


class Timed(float):
    """Seconds."""


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    p50: float
    p99: float
    samples: int
    peer: str | None = None
    peer_p50: float | None = None
    peer_p99: float | None = None
    floor: float | None = None
    memory: float | None = None  # peak, in MB
    peer_memory: float | None = None
    precision: str = ""
    peer_precision: str = ""
    int8_p50: float | None = None  # of OpenVINO's own int8
    int8_agrees: bool = True  # with our result, as closely as the other alternatives have to


def process_status(key: str, pid: int | str = "self") -> float:
    """Linux's count, in MB for a size. VmHWM is the peak: a child's ru_maxrss would start from its parent's."""
    number, unit = re.findall(rf"{key}:\s+(\d+)( kB)?", Path(f"/proc/{pid}/status").read_text())[0]
    return int(number) * (1024 / 1e6 if unit else 1)


def _once(call: Call) -> float:
    start = time.perf_counter()
    result = call()
    return 1000 * (result if isinstance(result, Timed) else time.perf_counter() - start)


def measure(calls: Mapping[str, Call], seconds: float, rounds: int = _ROUNDS) -> dict[str, np.ndarray]:
    """Milliseconds for each call. The calls take turns in rounds, so that a noisy machine slows all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if sum(samples[name]) > 2000 * seconds:  # a slow call has had its time
                continue
            time.sleep(0.05)  # for the last one's threads to stop spinning
            end = time.perf_counter() + seconds / rounds
            samples[name].append(_once(call))
            while time.perf_counter() < end:
                samples[name].append(_once(call))
    return {name: np.array(values) for name, values in samples.items()}


def row(
    work: str, ours: np.ndarray, peers: Mapping[str, np.ndarray], unit: str = "ms", floor: float | None = None
) -> Row:
    """`peers` holds one at most."""
    theirs = [item for name, times in peers.items() for item in (name, *np.percentile(times, [50, 99]).tolist())]
    return Row(work, unit, *np.percentile(ours, [50, 99]).tolist(), len(ours), *theirs, floor=floor)


def _fastest(calls: Mapping[str, Call], seconds: float) -> dict[str, Call]:
    if len(calls) < 2:
        return dict(calls)
    trial = measure(calls, seconds / 4, rounds=2)
    best = min(trial, key=lambda name: float(np.median(trial[name])))
    return {best: calls[best]}


def race(case: Case, seconds: float) -> tuple[Row, dict[str, Call]]:
    """The row, and two of its calls: ours under "", and the fastest peer under its name.

    A peer in int8 has a column of its own, because it needs calibrating and may give other results.
    """
    ours, peers = case.ours(), {name: make() for name, make in case.peers.items()}
    result, theirs = ours(), {name: peer() for name, peer in peers.items()}
    agrees = {name: case.same is None or bool(case.same(result, theirs[name])) for name in peers}
    int8 = _fastest({name: peers.pop(name) for name in theirs if "int8" in name}, seconds)
    for name in peers:
        assert agrees[name], f"{case.work}: {name} does other work, and gives {theirs[name]} for {result}"
    peers = _fastest(peers, seconds)
    times = {name: values / case.per for name, values in measure({"": ours, **peers, **int8}, seconds).items()}
    found = row(case.work, times[""], {name: times[name] for name in peers}, floor=case.floor and case.floor())
    for name in int8:
        found = replace(found, int8_p50=float(np.median(times[name])), int8_agrees=agrees[name])
    return found, {"": ours, **peers}


HEADER = (
    "| Work | Precision | p50 | p99 | n | MB | Alternative | Its p50 | Its p99 | Its MB | Ratio "
    "| OpenVINO int8 | Ratio | Floor |\n|---|---|--:|--:|--:|--:|---|--:|--:|--:|--:|--:|--:|--:|"
)


def number(value: float | None) -> str:
    """A cell of a table, to three figures."""
    return "" if value is None else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def line(item: Row) -> str:
    def ratio(theirs: float | None) -> str:
        return "" if theirs is None else f"{theirs / item.p50:.2f}×"

    work = item.work if item.unit == "ms" else f"{item.work} ({item.unit})"
    ours = [work, item.precision, number(item.p50), number(item.p99), str(item.samples), number(item.memory)]
    peer = ", ".join(filter(None, (item.peer, item.peer_precision)))
    theirs = [peer, *map(number, (item.peer_p50, item.peer_p99, item.peer_memory)), ratio(item.peer_p50)]
    int8 = [number(item.int8_p50) + ", disagrees" * (not item.int8_agrees), ratio(item.int8_p50)]
    return f"| {' | '.join([*ours, *theirs, *int8, number(item.floor)])} |"
