"""From a traveller's first frame to the decision."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from bench.inputs import Setup
from bench.processes import Service
from bench.timing import Call, Case, Timed
from edgefr.core.settings import DecisionSettings
from edgefr.tools.demo import STRANGER


def paced(frames: Iterable[Any], fps: float | None) -> Iterator[Any]:
    """As a camera gives them, or with no `fps` as a file does."""
    start = time.perf_counter()
    for index, frame in enumerate(frames):
        if fps:
            time.sleep(max(0, start + index / fps - time.perf_counter()))
        yield frame


def over_http(service: Service, frames: Iterable[bytes], fps: float | None = None, **reference: object) -> dict:
    path = f"/v1/transactions/{service.ask('POST', '/v1/transactions', **reference)['id']}"
    for frame in paced(frames, fps):
        if decision := service.ask("POST", f"{path}/frames", frame)["decision"]:
            return decision
    return service.ask("POST", f"{path}/finish")["decision"]


def _traveller(setup: Setup, fps: float | None, holder: bool = True, after: str | None = None) -> Call:
    """With the standard pack's whole PAD, and a log.

    `after` is the `explain` of a flagged traveller just before, whose time is not counted.
    """
    verifier, frames = setup.verifier(pad=None, log=setup.folder / "standard log"), setup.frames()
    stranger = verifier.enroll(STRANGER)
    reference = verifier.enroll(frames[-1]) if holder else stranger

    def call() -> Timed:
        earlier = after and verifier.verify(stranger, paced(frames, fps), explain=after)
        start = time.perf_counter()
        decision = verifier.verify(reference, paced(frames, fps))
        spent = time.perf_counter() - start
        assert decision.accepted == holder and (holder or decision.explanation)
        assert not earlier or bool(earlier.explanation) == (after == "flagged")
        return Timed(spent)

    return call


def _served(setup: Setup, fps: float | None) -> Call:
    service, (*frames, photo) = setup.service(None), (path.read_bytes() for path in setup.files())
    name = service.ask("POST", "/v1/references", reference=photo)["id"]
    return service.measured(lambda: over_http(service, frames, fps, reference_id=name))


def run(setup: Setup) -> Iterator[Case]:
    def ours() -> Call:
        verifier, frames = setup.verifier(log=setup.folder / "log"), setup.frames()
        reference = verifier.enroll(frames[-1])
        return lambda: verifier.verify(reference, frames).match_score

    def theirs(stock) -> Call:
        return partial(
            stock.verify,
            stock.enroll(setup.files()[-1].read_bytes()),
            setup.frames()[: DecisionSettings().earliest_accept],
        )

    yield Case("Accept and log, frames at once, Python", ours, setup.stocks(theirs), lambda a, b: abs(a - b) < 0.1)
    yield Case("Accept at 30 fps, Python", partial(_traveller, setup, 30), floor=lambda: 4000 / 30)
    yield Case("Flag at 30 fps, Python", partial(_traveller, setup, 30, holder=False), floor=lambda: 11_000 / 30)
    if setup.has_http:
        yield Case("Accept at 30 fps, HTTP", partial(_served, setup, 30), floor=lambda: 4000 / 30)
    for fps, pace in ((30, "at 30 fps"), (None, "frames at once")):
        quiet = {"edgefr, with none queued": partial(_traveller, setup, fps, after="never")}
        busy = partial(_traveller, setup, fps, after="flagged")
        yield Case(f"Accept with an explanation queued, {pace}, Python", busy, quiet)
