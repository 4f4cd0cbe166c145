"""A frame in host memory to its scores, through every stage."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from functools import partial

from bench import floors, peers
from bench.inputs import Backend, Setup, cycling, title
from bench.timing import Call, Case, Timed
from edgefr.backends.choose import backend_problem
from edgefr.models.pack import load_pack
from edgefr.tools.demo import STRANGER

SIZES = ((640, 480), (1920, 1080), (3840, 2160))
_KEPT = 6  # different frames, which is more than a processor's cache holds at the larger sizes


def _in_python(setup: Setup, backend: Backend, size: tuple[int, int]) -> Case:
    def on_frames(work) -> Call:
        return cycling(work, setup.frames(*size, _KEPT))

    def hosted() -> Call:
        from bench.torch_peers import Hosted

        return on_frames(Hosted(load_pack(), "cuda", "torch-compiled").frame)

    others = setup.stocks(lambda stock: on_frames(stock.frame))
    if backend[0] == "cuda" and not backend_problem("cuda", "torch"):
        others = {"OpenCV + compiled fp16 networks in CUDA graphs": hosted}
    return Case(
        f"Frame, {size[0]}×{size[1]}, Python{title(backend)}",
        lambda: on_frames(setup.verifier(backend).analyze),
        others,
        lambda ours, theirs: ours.embedding @ theirs[1] > 0.85,
        partial(floors.frame, load_pack(), *size) if backend == ("cpu", "onnxruntime") else None,
    )


def _over_http(setup: Setup, size: tuple[int, int], overhead: bool) -> Call:
    """One frame of a stranger's transaction. With `overhead`, less the service's own time for decoding and stages."""
    service, frames = setup.service(), [path.read_bytes() for path in setup.files(*size, _KEPT)]
    reference = service.ask("POST", "/v1/references", reference=STRANGER.read_bytes())["id"]

    def inside() -> float:
        text = service.ask("GET", "/metrics").decode() if overhead else ""
        return sum(map(float, re.findall(r'stage_seconds_sum{stage="(?:decode|frame)"} (\S+)', text)))

    def pushes() -> Iterator[Timed]:
        while True:
            path = f"/v1/transactions/{service.ask('POST', '/v1/transactions', reference_id=reference)['id']}"
            for frame in frames:
                before, start = inside(), time.perf_counter()
                state = service.ask("POST", f"{path}/frames", frame)
                spent = time.perf_counter() - start
                assert state["face"] and not state["decision"]
                if frame is frames[-1]:
                    service.ask("DELETE", path)
                yield Timed(spent - (inside() - before))

    stream = pushes()
    return service.measured(lambda: next(stream))


def run(setup: Setup) -> Iterator[Case]:
    for backend in setup.backends:
        for size in SIZES:
            yield _in_python(setup, backend, size)
    yield Case(
        "Frame, 640×480, Python, the embedded pack",
        lambda: cycling(setup.verifier(pack="embedded").analyze, setup.frames()),
    )
    if not setup.has_http:
        return
    for size in SIZES:

        def decoding(stock: peers.Stock, size: tuple[int, int] = size) -> Call:
            return cycling(
                lambda data: stock.frame(peers.decode(data)), [p.read_bytes() for p in setup.files(*size, _KEPT)]
            )

        work = f"Frame, {size[0]}×{size[1]} JPEG, HTTP"
        yield Case(work, partial(_over_http, setup, size, False), setup.stocks(decoding))
    for size in SIZES[:2]:
        yield Case(f"HTTP's own share of a {size[0]}×{size[1]} frame", partial(_over_http, setup, size, True))
