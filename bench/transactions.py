"""From a traveller's first frame to the decision."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from bench import peers
from bench.inputs import PAD, Setup
from bench.processes import Service
from bench.timing import Call, Case, Timed
from edgefr.core.settings import DecisionSettings
from edgefr.models.pack import load_pack
from edgefr.tools.demo import STRANGER

_case = partial(Case, quick=True)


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
    verifier, frames = setup.verifier(pad=None, log=setup.folder / "log with None"), setup.frames()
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


def _at_once(setup: Setup, pad: str | None, work: str) -> Case:
    """The alternative gets as many frames as edgefr took, and gives as many of them the whole attack check."""

    @cache
    def verifying() -> Call:
        verifier, frames = setup.verifier(pad=pad, log=setup.folder / f"log with {pad}"), setup.frames()
        return partial(verifier.verify, verifier.enroll(frames[-1]), frames)

    def theirs(name: str) -> Call:
        stock, frames = setup.stock(name), setup.frames()[: verifying()().frames_seen]
        reference = stock.enroll(setup.files()[-1].read_bytes())
        slow_pad = None if pad else _slow_pad(setup, name)
        return partial(stock.verify, reference, frames, DecisionSettings().passing_frames, slow_pad)

    others = {name: partial(theirs, name) for name in peers.installed(peers.NAMES)}
    return _case(work, verifying, others, lambda ours, theirs: ours.accepted and abs(ours.match_score - theirs) < 0.1)


def _slow_pad(setup: Setup, name: str) -> Callable:
    (model,) = load_pack().slow_pad
    run, spec = peers.network(setup.plain_file(model), name, setup.folder / "compiled"), model.manifest.input

    def score(frame: np.ndarray, box: np.ndarray) -> float:
        crop = peers.context(frame, box, spec.crop.scale, spec.crop.size)
        return run(peers.normalised(crop, spec.mean, spec.std)).item()

    return score


def run(setup: Setup) -> Iterator[Case]:
    yield _at_once(setup, None, "Accept and log, frames at once, Python, the standard pack")
    yield _at_once(setup, PAD, "Accept and log, frames at once, Python")
    yield _case("Accept at 30 fps, Python", partial(_traveller, setup, 30), floor=lambda: 4000 / 30)
    yield _case("Flag at 30 fps, Python", partial(_traveller, setup, 30, holder=False), floor=lambda: 11_000 / 30)
    if setup.has_http:
        yield _case("Accept at 30 fps, HTTP", partial(_served, setup, 30), floor=lambda: 4000 / 30)
    for fps, pace in ((30, "at 30 fps"), (None, "frames at once")):
        quiet = {"edgefr, with none queued": partial(_traveller, setup, fps, after="never")}
        busy = partial(_traveller, setup, fps, after="flagged")
        yield _case(f"Accept with an explanation queued, {pace}, Python", busy, quiet)
