"""OpenVINO must never reach the network, and must work in a forked child."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from edgefr.backends.choose import backend_problem

pytestmark = pytest.mark.skipif(bool(backend_problem("cpu", "openvino")), reason="needs openvino")

PROGRAM = """
import os, signal, sys

used = []
sys.addaudithook(lambda event, _: event.startswith(("socket.connect", "socket.get", "urllib.")) and used.append(event))
import edgefr
from toys import frame, frames

with edgefr.Verifier("cpu", pack=sys.argv[1], backend="openvino", threads=3) as verifier:
    assert verifier.backend == "openvino (cpu)" and verifier.verify(frame(), frames(5)).accepted
    if (child := os.fork()) == 0:
        signal.alarm(40)
        os._exit(not (verifier.verify(frame(), frames(5)).accepted and verifier.explain(frame(), frame(2)).bands))
    assert os.waitpid(child, 0)[1] == 0
assert not used, used
"""


def test_it_loads_no_telemetry_opens_no_connection_and_survives_a_fork(toy_pack, tmp_path):
    # This takes the place of the real package, so that even a failure sends nothing.
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('the telemetry package was imported')")
    path = os.pathsep.join(map(str, [tmp_path, Path(__file__).parents[1], *sys.path]))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, toy_pack], env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
