"""Frames run side by side, and wait for no other kind of work. Threads end when asked, and a fork starts afresh."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import edgefr
from edgefr.backends.choose import open_backend
from edgefr.engine import gaps
from faults import FaultyBackend, crash, in_the_background
from toys import frame, frames

WAIT = 60  # seconds after which something has hung


@pytest.mark.parametrize("options", [{}, {"background": True}, {"background": True, "where": 3}])
def test_a_frame_does_not_wait_for_an_explanation(toy_pack, options):
    backend, began, release = FaultyBackend(), threading.Event(), threading.Event()
    with edgefr.Verifier(pack=toy_pack, backend=backend) as verifier, ThreadPoolExecutor(1) as pool:
        first, second, steps = verifier.enroll(frame()), verifier.enroll(frame(2)), []

        def hold(model, output):
            if in_the_background() or threading.current_thread().name.startswith("edgefr request"):
                steps.append(model)
                if len(steps) > 30 * ("where" in options):  # past the bands, and into the map
                    began.set()
                    release.wait(WAIT)

        backend.fault = hold
        explaining = pool.submit(verifier.explain, first, second, **options)
        assert began.wait(WAIT)
        assert verifier.verify(first, frames(5)).accepted and not explaining.done()
        release.set()
        assert len(explaining.result().regions) == options.get("where", 0)


def test_two_streams_run_side_by_side_and_give_the_serial_results(toy, toy_pack):
    backend, both = FaultyBackend(open_backend("cpu", threads=2)), threading.Barrier(2, timeout=WAIT)
    verifier = edgefr.Verifier(pack=toy_pack, backend=backend)
    backend.fault = lambda model, output: model.manifest.role == "detector" and both.wait()
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(verifier.analyze, [frame(1), frame(2, attack=True)]))
    assert found == [toy.analyze(frame(1)), toy.analyze(frame(2, attack=True))]


def test_streams_share_their_weights(toy):
    backend = open_backend("cpu", "numpy")
    source, target = backend.device.buffer((1, 3, 112, 112), "f"), backend.device.buffer((1, 64), "f")
    first, second = (side.runner(toy.pack.embedder, source, target) for side in (backend, backend.on_new_stream()))
    assert first._network is second._network


def test_close_ends_every_thread(toy_pack, tmp_path):
    before = set(threading.enumerate())
    with edgefr.Verifier("cpu", pack=toy_pack, log=tmp_path, threads=3) as verifier:
        decision = verifier.verify(frame(), frames(3, person=2))
        assert set(threading.enumerate()) - before
    assert set(threading.enumerate()) <= before and decision.explanation_status == "done"


def test_a_verifier_is_unhealthy_from_a_fault_until_its_next_success(faulty):
    verifier, backend = faulty
    with backend.failing(crash), pytest.raises(edgefr.DeviceError, match="lost the device"):
        verifier.analyze(frame())
    assert not verifier.healthy
    assert verifier.analyze(frame()).face and verifier.healthy


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_during_an_explanation_works(toy_pack):
    backend, began = FaultyBackend(), threading.Event()
    backend.fault = lambda model, output: in_the_background() and began.set()
    with edgefr.Verifier(pack=toy_pack, backend=backend) as verifier:
        decision = verifier.verify(frame(), frames(3, person=2), band=1)

        def in_the_child():
            assert decision.explanation.kind == "match" and verifier.verify(frame(), frames(5)).accepted
            assert verifier.explain(frame(), frame(2), background=True).bands
            verifier.close()

        assert began.wait(WAIT)
        (child := multiprocessing.get_context("fork").Process(target=in_the_child, daemon=True)).start()
        child.join(WAIT)
        assert child.exitcode == 0 and decision.explanation.kind == "match"


class Clock:
    """Stands in for the time, and for the event whose `wait` lets it pass."""

    now = 1000.0

    def monotonic(self):
        return self.now

    def wait(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("gap", "idle", "busy", "waits"),
    [
        (0.027, 0.001, False, 0),  # 30 frames a second: it fits
        (0.027, 0.024, False, 0.053),  # the next frame is due, so it waits until that is overdue
        (0.001, 0.000, False, 0.051),  # frames back to back
        (0.027, 0.000, True, 0.1),  # never a gap: it still gets its share
    ],
)
def test_background_work_waits_for_a_gap_that_fits(monkeypatch, gap, idle, busy, waits):
    monkeypatch.setattr(gaps, "time", clock := Clock())
    finder = gaps.GapFinder()
    for pause in (gap, idle):
        with finder.busy(with_frame=True):
            clock.wait(0.006)
        clock.wait(pause)
    if busy:
        (frame_in_progress := finder.busy(with_frame=True)).__enter__()
    start = clock.now
    finder.wait_for_gap(0.004, clock)
    assert clock.now - start == pytest.approx(waits, abs=0.003)
    if busy:
        frame_in_progress.__exit__(None, None, None)
