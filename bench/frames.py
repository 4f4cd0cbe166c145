"""A frame in host memory to its scores, through every stage, with the two MiniFASNets as PAD."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np

import edgefr
from bench import peers
from bench.inputs import Backend, Setup, cycling, title
from bench.timing import Call, Case, Timed
from edgefr.backends.choose import backend_problem
from edgefr.tools.demo import STRANGER

SIZES = ((640, 480), (1920, 1080), (3840, 2160))
_KEPT = 6  # different frames, which is more than a processor's cache holds at the larger sizes
_STREAMS = 4
_ATTACK_TOLERANCE = 0.15  # the alternatives place their crops on whole pixels, and do not balance colours
_case = partial(Case, quick=True)


def _same(ours: edgefr.Analysis, theirs: tuple) -> bool:
    return abs(ours.attack_score - theirs[0]) < _ATTACK_TOLERANCE and ours.embedding @ theirs[1] > 0.85


def _in_python(setup: Setup, backend: Backend, size: tuple[int, int], precision: str = "auto") -> Case:
    def on_frames(work) -> Call:
        return cycling(work, setup.frames(*size, _KEPT))

    def hosted() -> Call:
        from bench.torch_peers import Hosted

        return on_frames(Hosted(setup.pack, "cuda", "torch-compiled").frame)

    others = setup.stocks(lambda stock: on_frames(stock.frame))
    if backend[0] == "cuda" and not backend_problem("cuda", "torch"):
        others = {"OpenCV + compiled fp16 networks in CUDA graphs": hosted}
    work = f"Frame, {size[0]}×{size[1]}, Python{title(backend)}{', exactly' * (precision != 'auto')}"

    def ours() -> Call:
        return on_frames(setup.verifier(backend, precision=precision).analyze)

    return _case(work, ours, others, _same, backend=backend, precision=precision)


def _as_nv12(picture: np.ndarray) -> np.ndarray:
    height, width = picture.shape[:2]
    planes = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420)
    return np.vstack([planes[:height], planes[height:].reshape(2, -1).T.reshape(-1, width)])


def _nv12(setup: Setup, size: tuple[int, int]) -> Iterator[Case]:
    def on_frames(work) -> Call:
        return cycling(work, [_as_nv12(frame) for frame in setup.frames(*size, _KEPT)])

    def ours() -> Call:
        analyze = setup.verifier().analyze
        return on_frames(lambda data: analyze(edgefr.Frame(data, "nv12")))

    work = f"Frame, {size[0]}×{size[1]} NV12, Python"
    others = setup.stocks(lambda stock: on_frames(lambda data: stock.frame(cv2.cvtColor(data, cv2.COLOR_YUV2BGR_NV12))))
    yield _case(work, ours, others, _same)
    small = {"edgefr, 640×480 BGR": lambda: cycling(setup.verifier().analyze, setup.frames(count=_KEPT))}
    yield _case(f"{work}, beside a small frame", ours, small)


def _streams(setup: Setup) -> Case:
    def at_once(work: Callable) -> Call:
        frames, pool = setup.frames(count=_KEPT), setup.resources.enter_context(ThreadPoolExecutor(_STREAMS))
        return lambda: list(pool.map(lambda _: [work(frame) for frame in frames], range(_STREAMS)))[-1][0]

    others = setup.stocks(
        lambda stock: at_once(stock.frame), (peers.OPENVINO, peers.THROUGHPUT, peers.INT8, peers.INT8_THROUGHPUT)
    )
    work = "Frame, 640×480, on four streams at once, Python"
    return _case(work, lambda: at_once(setup.verifier().analyze), others, _same, per=_STREAMS * _KEPT)


def _over_http(setup: Setup, size: tuple[int, int], overhead: bool) -> Call:
    """One frame of a stranger's transaction. With `overhead`, less the service's own time for decoding and stages."""
    service, frames = setup.service(), [path.read_bytes() for path in setup.files(*size, _KEPT)]
    reference = service.ask("POST", "/v1/references", reference=STRANGER.read_bytes())["id"]

    def inside() -> float:
        text = service.ask("GET", "/metrics").decode() if overhead else ""
        return sum(map(float, re.findall(r'stage_seconds_sum{[^}]*stage="(?:decode|frame)"[^}]*} (\S+)', text)))

    def pushes() -> Iterator[Timed]:
        while True:
            begun = service.ask("POST", "/v1/transactions", reference_id=reference, explain="never")
            path = f"/v1/transactions/{begun['id']}"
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


def _served(setup: Setup, size: tuple[int, int]) -> Case:
    def files() -> list[bytes]:
        return [path.read_bytes() for path in setup.files(*size, _KEPT)]

    def same(_: Timed, theirs: tuple) -> bool:
        """A frame's answer has no scores, so this ends a transaction after the first frame."""
        service, (first, *_, photo) = setup.service(), files()
        path = f"/v1/transactions/{service.ask('POST', '/v1/transactions', reference=photo, explain='never')['id']}"
        service.ask("POST", f"{path}/frames", first)
        ours, match = (
            service.ask("POST", f"{path}/finish")["decision"],
            setup.verifier().enroll(photo).embedding @ theirs[1],
        )
        return abs(ours["attack_score"] - theirs[0]) < _ATTACK_TOLERANCE and abs(ours["match_score"] - match) < 0.1

    others = setup.stocks(lambda stock: cycling(lambda data: stock.frame(peers.decode(data)), files()))
    return _case(f"Frame, {size[0]}×{size[1]} JPEG, HTTP", partial(_over_http, setup, size, False), others, same)


def run(setup: Setup) -> Iterator[Case]:
    for backend, size in itertools.product(setup.backends, SIZES):
        yield _in_python(setup, backend, size)
    if "cuda" not in setup.devices:
        yield _in_python(setup, setup.backends[0], SIZES[0], "fp32")
    for size in SIZES[1:]:
        yield from _nv12(setup, size)
    yield _streams(setup)
    for pack in ("standard", "embedded"):
        yield _case(
            f"Frame, 640×480, Python, the {pack} pack",
            lambda pack=pack: cycling(setup.verifier(pack=pack, pad=None).analyze, setup.frames()),
        )
    if setup.has_http:
        yield from (_served(setup, size) for size in SIZES)
        for size in SIZES[:2]:
            yield _case(f"HTTP's own share of a {size[0]}×{size[1]} frame", partial(_over_http, setup, size, True))
