"""Enrolling and comparing, from JPEG bytes. The alternative has no server, so its HTTP rows pay for none."""

from __future__ import annotations

from collections.abc import Iterator

from bench.inputs import Setup
from bench.timing import Call, Case


def _sized(setup: Setup, size: str, width: int, height: int, reduction: int) -> Iterator[Case]:
    """The alternative decodes at the `reduction` that edgefr takes for these photos."""

    def photos() -> list[bytes]:
        return [path.read_bytes() for path in setup.files(width, height, 2)]

    def given(work) -> Call:
        first, second = photos()
        return lambda: work(first, second)

    def served(work) -> Call:
        return setup.service().measured(given(lambda *pair: work(setup.service(), *pair)))

    def enroll(service, first: bytes, _: bytes) -> None:
        service.ask("DELETE", f"/v1/references/{service.ask('POST', '/v1/references', reference=first)['id']}")

    def compare(service, first: bytes, second: bytes) -> float:
        return service.ask("POST", "/v1/compare", reference=first, probe=second)["score"]

    def close(ours: float, theirs: float) -> bool:
        return abs(ours - theirs) < 0.1

    enrolling = setup.stocks(lambda stock: given(lambda first, _: stock.enroll(first, reduction)))
    comparing = setup.stocks(lambda stock: given(lambda first, second: stock.compare(first, second, reduction)))

    def ours_enrolling() -> Call:
        return given(lambda first, _: setup.verifier().enroll(first).embedding)

    yield Case(f"Enrol a {size} photo, Python", ours_enrolling, enrolling, lambda ours, theirs: ours @ theirs > 0.85)
    yield Case(
        f"Compare {size} photos, Python",
        lambda: given(lambda *pair: setup.verifier().compare(*pair).score),
        comparing,
        close,
    )
    if setup.has_http:
        yield Case(f"Enrol a {size} photo and delete it, HTTP", lambda: served(enroll))
        yield Case(f"Compare {size} photos, HTTP", lambda: served(compare), comparing, close)


def run(setup: Setup) -> Iterator[Case]:
    yield from _sized(setup, "0.3 MP", 640, 480, 1)
    yield from _sized(setup, "12 MP", 4000, 3000, 4)
