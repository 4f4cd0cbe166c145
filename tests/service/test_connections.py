"""Clients that connect and then dawdle neither keep their connection nor keep others out."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from edgefr.service import limits
from serving import TOKEN, Client, serving
from streams import eventually
from toys import frame, frames

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"


def connect(service):
    return socket.create_connection(("127.0.0.1", int(service.url.rpartition(":")[2])), timeout=30)


def dropped(connection, data):
    try:
        connection.send(data)
    except ConnectionError:
        return True
    return False


@pytest.fixture(scope="module")
def service(toy_pack, tmp_path_factory):
    with serving(toy_pack, tmp_path_factory.mktemp("log")) as client:
        yield client


@pytest.fixture
def impatient(service, monkeypatch):
    monkeypatch.setattr(limits, "HEADER_SECONDS", 0.5)
    monkeypatch.setattr(limits, "UNREAD_SECONDS", 0.5)
    return service


def test_a_connection_that_sends_nothing_is_closed(impatient):
    with connect(impatient) as connection:
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    "start",
    [
        b"GET /healthz HTTP/1.1\r\nName: ",
        HEALTH + b"GET /healthz HTTP/1.1\r\nName: ",
        b"POST /v1/compare HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\n",
    ],
    ids=["first headers", "later headers", "a refused body"],
)
def test_a_trickle_of_bytes_does_not_keep_it_open(impatient, start):
    with connect(impatient) as connection:
        connection.sendall(start)
        eventually(lambda: dropped(connection, b"a"))


def test_a_client_that_never_reads_is_dropped(impatient):
    with connect(impatient) as connection:
        connection.sendall(HEALTH.replace(b"/healthz", b"/openapi.json") * 1000)
        eventually(lambda: dropped(connection, b"a"))


def test_a_quiet_stream_of_events_is_not_dropped(impatient):
    name = impatient.begin(frame())
    with impatient("GET", f"/v1/transactions/{name}/events", stream=True) as stream:
        with connect(impatient) as younger:
            assert younger.recv(1) == b""
        impatient("DELETE", f"/v1/transactions/{name}")
        assert "event: decision" in stream.text


@contextmanager
def with_128_files(pack, log, already_open):
    """Runs `edgefr serve`, and checks afterwards that it printed no traceback and no flood of warnings."""
    code = (
        "import os, resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))\n"
        f"held = [os.dup(0) for _ in range({already_open})]\n"
        "from edgefr.cli.main import main; sys.exit(main())"
    )
    words = [sys.executable, "-c", code, "serve", "--port", "0", "--pack", pack, "--log", log, "--threads", "1"]
    options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "env": os.environ | {"EDGEFR_TOKEN": TOKEN}}
    with subprocess.Popen(words, text=True, **options) as process:
        try:
            yield Client(next(line for line in process.stderr if line.startswith("serving")).split()[1].rstrip(","))
        finally:
            process.terminate()
        rest = process.stderr.read()
    assert (process.returncode, "Traceback" in rest) == (0, False) and rest.count("\n") <= 2, rest


def test_more_idle_connections_than_files_leave_the_gate_working(toy_pack, tmp_path):
    with with_128_files(toy_pack, tmp_path, 0) as service, ExitStack() as idle:
        for _ in range(300):
            idle.enter_context(connect(service))
        assert service.verify(frame(), frames(5))["outcome"] == "accept"


def test_a_process_that_runs_out_of_files_answers_and_recovers(toy_pack, tmp_path):
    with with_128_files(toy_pack, tmp_path, 90) as service:
        with ExitStack() as idle:
            for _ in range(100):
                idle.enter_context(connect(service))
            # With no file to spare, the log cannot be written, and the health check may say so.
            assert {service("GET", path).status_code for path in ("/healthz", "/kiosk")} <= {200, 503}
        eventually(lambda: service("GET", "/healthz").ok)
        eventually(lambda: service("GET", "/v1/decisions").ok)
        assert service.verify(frame(), frames(5))["outcome"] == "accept"
