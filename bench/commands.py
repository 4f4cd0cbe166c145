"""Whole commands on the CPU: their time from a warm cache, and their peak memory from a cold one."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.inputs import Setup
from bench.timing import Row, race
from edgefr.demo import HOLDER, STRANGER
from edgefr.images import encode_image

# VmHWM, because a child's ru_maxrss starts from its parent's.
_PEAK = (
    "import sys; from edgefr.cli.main import main; code = main(); print(open('/proc/self/status').read()); exit(code)"
)


def _run(*words: object, cache: str | None = None) -> str:
    environment = {**os.environ, "EDGEFR_CACHE": cache} if cache else None
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, env=environment)
    assert done.returncode in (0, 1) and done.stdout, done.stderr
    return done.stdout


def run(setup: Setup) -> Iterator[Row]:
    if "cpu" not in setup.devices:
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for index, frame in enumerate(setup.frames()):
            (folder / f"{index}.jpg").write_bytes(encode_image(frame, "JPEG"))
        commands = {
            "--help": ["--help"],
            "compare": ["compare", HOLDER, STRANGER],
            "verify, accepted": ["verify", folder / "0.jpg", folder],
            "verify, flagged and explained": ["verify", STRANGER, folder],
        }
        for title, words in commands.items():
            yield race(f"`edgefr {title}`", partial(_run, "-m", "edgefr", "--device", "cpu", *words), {}, setup.seconds)
        for width in (8, 1):
            words = ["explain", HOLDER, STRANGER, "--band", width, "--norm", "l1", "--plot", folder / "plot.pdf"]
            for state in ("cold", "warm"):
                status = _run("-c", _PEAK, "--device", "cpu", *words, cache=str(folder / f"cache {width}"))
                peak = int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6
                yield Row(f"Peak memory of `edgefr explain --plot`, L1, width {width}, {state} cache", "MB", peak)
