"""Each model has its own health, and a backend that hangs gives an error."""

import logging
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import edgefr
import toys
from edgefr.engine.health import Health
from faults import FaultyBackend
from serving import serving
from streams import eventually
from toys import frame, frames


@pytest.fixture
def backend():
    return FaultyBackend()


def nan_in(name):
    return lambda model, output: model.manifest.name == name and np.copyto(output, np.nan)


@pytest.fixture
def hanging(monkeypatch):
    """A fault that holds a model's runs until the test ends, or its `release` is set."""
    monkeypatch.setattr("edgefr.engine.health.HUNG_SECONDS", 0.5)

    def fault(name):
        return lambda model, output: model.manifest.name == name and fault.release.wait(60)

    fault.release = threading.Event()
    yield fault
    fault.release.set()


@pytest.mark.parametrize("name", ["slow", "pad", "embedder"])
def test_a_model_has_its_fault_until_it_works_itself(toy_pack, tmp_path, backend, name):
    verifier = toys.with_slow_pad(toy_pack, toys.write_slow_pad(tmp_path / "slow"), backend=backend)
    transaction = verifier.transaction(frame())
    with backend.failing(nan_in(name)):
        assert [transaction.push(item) for item in frames(5)][-1].decision.reasons == ("device_fault",)
        verifier.analyze(frame(centres=[]))
        assert not verifier.check_health() and verifier.faults == (f"{name} gave an output that is not finite",)
    assert not verifier.healthy and verifier.check_health() and verifier.faults == ()


def test_a_frame_that_works_does_not_hide_a_fault_in_enrolment(toy_pack, backend):
    verifier = edgefr.Verifier(pack=toy_pack, backend=backend)
    with backend.failing(nan_in("embedder")), pytest.raises(edgefr.DeviceError):
        verifier.enroll(frame())
    assert verifier.analyze(frame()).face and not verifier.healthy
    assert verifier.check_health()


@pytest.mark.parametrize("goes_on", [True, False])
def test_an_overdue_run_hangs_unless_the_process_was_only_paused(monkeypatch, goes_on):
    def sleep(seconds):
        clock.now += seconds
        if goes_on:
            run.close()

    clock = SimpleNamespace(now=100, monotonic=lambda: clock.now, sleep=sleep)
    monkeypatch.setattr("edgefr.engine.health.time", clock)
    with ExitStack() as run:
        run.enter_context((health := Health()).timing())
        clock.now = 160
        assert health.hang() == (None if goes_on else "a network has given no answer for 61 seconds")


def test_ctrl_c_leaves_no_job_running(toy_pack, backend):
    verifier, steps = edgefr.Verifier(pack=toy_pack, backend=backend), []
    first, second = verifier.enroll(frame()), verifier.enroll(frame(2))

    def interrupt(model, output):
        if not steps:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.3)
        steps.append(model)

    with backend.failing(interrupt), pytest.raises(KeyboardInterrupt):
        verifier.explain(first, second, background=True)
    assert len(steps) == 22


def test_the_service_stays_unhealthy_while_the_slow_model_fails(toy_pack, tmp_path, backend, caplog):
    options = {"pad": [toys.write_slow_pad(tmp_path / "slow"), toy_pack / "pad"], "backend": backend}
    settings = edgefr.Settings(decision={"attack_threshold": 0.4})
    with serving(toy_pack, tmp_path / "log", settings=settings, **options) as service:
        tries = []
        with backend.failing(lambda model, output: (tries.append(model.manifest.name), nan_in("slow")(model, output))):
            assert service.verify(frame(), frames(5))["reasons"] == ["device_fault"]
            eventually(lambda: tries.count("slow") >= 4)
            assert service("GET", "/healthz").json()["problems"] == ["device"]
            assert "slow gave an output" in caplog.text and "recovery" not in caplog.text
        eventually(lambda: service("GET", "/healthz").ok)


@pytest.mark.parametrize("name", ["detector", "slow"])
def test_a_backend_that_hangs_gives_a_logged_error_and_is_unhealthy(toy_pack, tmp_path, backend, hanging, name):
    slow = toys.write_slow_pad(tmp_path / "slow")
    with toys.with_slow_pad(toy_pack, slow, backend=backend, log=tmp_path / "log") as verifier:
        transaction = verifier.transaction(frame())
        with backend.failing(hanging(name)):
            decision = [transaction.push(item) for item in frames(5)][-1].decision
            assert (decision.reasons, verifier.entry(decision)["outcome"]) == (("device_fault",), "error")
            assert "hangs" in decision.error and not verifier.check_health()
            with pytest.raises(edgefr.DeviceError, match="hangs"):
                verifier.compare(frame(), frame())
        hanging.release.set()
        eventually(lambda: verifier.healthy)
        assert verifier.verify(frame(), frames(5)).accepted and transaction.decision is decision


def test_a_program_whose_backend_hangs_can_still_end(toy_pack):
    code = f"""
import threading, edgefr, faults, toys
from edgefr.engine import health
health.HUNG_SECONDS, health._SECONDS_PER_FURTHER_IMAGE = 0.5, 0
with edgefr.Verifier(pack={str(toy_pack)!r}, backend=(backend := faults.FaultyBackend())) as verifier:
    backend.fault = lambda model, output: faults.in_the_background() and threading.Event().wait()
    decision = verifier.verify(toys.frame(), toys.frames(3, person=2))
print(decision.outcome, decision.explanation_status)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], capture_output=True, timeout=60)
    assert done.stdout.split() == [b"reject", b"failed"]


def test_a_closed_verifier_stays_closed(toy_pack, backend):
    with edgefr.Verifier(pack=toy_pack, backend=backend) as verifier:
        reference, transaction = verifier.enroll(frame()), verifier.transaction(frame())
    threads, runs = set(threading.enumerate()), []
    backend.fault = lambda model, output: runs.append(model)
    for call in (
        lambda: verifier.compare(frame(), frame()),
        lambda: verifier.compare(reference, reference),
        lambda: verifier.enroll(frame()),
        lambda: verifier.explain(reference, reference),
        lambda: verifier.analyze(frame()),
        lambda: verifier.pad(frame()),
        lambda: verifier.verify(reference, frames(5)),
        lambda: verifier.pipeline,
        verifier.warm_up,
    ):
        with pytest.raises(edgefr.DeviceError, match="closed"):
            call()
    assert transaction.push(frame()).decision.reasons == ("device_fault",)
    verifier.close()
    assert not runs and not verifier.check_health() and set(threading.enumerate()) <= threads


def test_a_failure_of_the_services_housekeeping_is_a_warning_once(toy_pack, tmp_path, monkeypatch, caplog):
    with serving(toy_pack, tmp_path) as service:
        tries = []
        monkeypatch.setattr(service.gate.references, "expire", lambda: tries.append(time.time()) or 1 / 0)
        eventually(lambda: len(tries) > 2)
    told = [record.levelno for record in caplog.records if "division by zero" in record.getMessage()]
    assert told == [logging.WARNING]
