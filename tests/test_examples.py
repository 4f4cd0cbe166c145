"""The files under examples/, on the embedded pack."""

import configparser
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edgefr.media.images import encode_image
from edgefr.tools.demo import HOLDER, STRANGER
from passports import iso_19794
from serving import TOKEN, serving
from streams import Stream

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_kiosk_loop(cli, clip, tmp_path):
    (tmp_path / "dg2.bin").write_bytes(iso_19794(HOLDER.read_bytes()))
    with Stream("rtsp", lambda number: clip[number % len(clip)]) as stream:
        command, documents = (
            [sys.executable, EXAMPLES / "kiosk.py", stream.address, "embedded"],
            f"dg2.bin\nabsent\n{STRANGER}\n",
        )
        done = subprocess.run(command, input=documents, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.count("gate: open") == 1 and "again" in done.stdout and "officer: reject" in done.stdout
    assert cli("audit", "verify", tmp_path / "audit", "--json")[1]["records"] == 3
    assert len((EXAMPLES / "kiosk.py").read_text().splitlines()) < 30


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_transaction_with_curl(clip, tmp_path):
    paths = [tmp_path / f"{index}.jpg" for index in range(14)]
    for path, frame in zip(paths, clip, strict=False):
        path.write_bytes(encode_image(frame, "JPEG"))
    with serving("embedded", tmp_path / "log") as service:
        environment = os.environ | {"EDGEFR_URL": service.url, "EDGEFR_TOKEN": TOKEN}
        for reference, status, outcome in ((HOLDER, 0, "accept"), (STRANGER, 1, "reject")):
            command = ["sh", EXAMPLES / "transaction.sh", reference, *paths]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert (done.returncode, json.loads(done.stdout)["decision"]["outcome"]) == (status, outcome)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_takes_the_unit(tmp_path):
    unit = configparser.ConfigParser(strict=False)
    unit.read_string(text := (EXAMPLES / "edgefr.service").read_text())
    (tmp_path / "edgefr.service").write_text(text.replace(unit["Service"]["ExecStart"].split()[0], sys.executable))
    done = subprocess.run(["systemd-analyze", "verify", tmp_path / "edgefr.service"], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "edgefr" in line]) == (0, [])
