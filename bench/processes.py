"""Calls that run in another process: a whole command, and the service."""

from __future__ import annotations

import copy
import http.client
import json
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.timing import Call, process_status

_WITH_PEAK = (
    "import atexit, runpy, sys; atexit.register(lambda: print(open('/proc/self/status').read()));"
    "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
)


class Command:
    """`python -m MODULE ...`, from its start to its end. It gives the JSON that it printed, if any."""

    def __init__(self, module: str, *words: object) -> None:
        self._words = [module, *map(str, words)]

    def _run(self, *first: str) -> str:
        done = subprocess.run([sys.executable, *first, *self._words], capture_output=True, text=True)
        assert done.returncode in (0, 1) and done.stdout, done.stderr
        return done.stdout

    def __call__(self) -> Any:
        output = self._run("-m")
        return json.loads(output) if output.startswith("{") else output

    def peak(self) -> float:
        return int(re.findall(r"VmHWM:\s+(\d+)", self._run("-c", _WITH_PEAK))[0]) * 1024 / 1e6


class Service:
    """`edgefr serve` on loopback, and one connection to it."""

    def __init__(self, options: Sequence[str], folder: Path) -> None:
        words = ["serve", "--port", "0", "--token", "bench", "--log", str(folder / "service log"), *options]
        self.process = subprocess.Popen([sys.executable, "-m", "edgefr", *words], stderr=subprocess.PIPE, text=True)
        said = ""
        while not (address := re.search(r"serving http://([\d.:]+)", said)):
            said += (line := self.process.stderr.readline())
            assert line, said
        # It writes a line for each decision, which nobody needs here.
        threading.Thread(target=self.process.stderr.read, daemon=True).start()
        self._connection = http.client.HTTPConnection(address[1])

    def __enter__(self) -> Service:
        return self

    def __exit__(self, *details: object) -> None:
        self.process.terminate()
        self.process.wait()

    def with_new_connection(self) -> Service:
        """The same service, for another thread."""
        other = copy.copy(self)
        other._connection = http.client.HTTPConnection(self._connection.host, self._connection.port)
        return other

    def ask(self, method: str, path: str, body: bytes = b"", **fields: object) -> Any:
        """Fields that are bytes go as files."""
        headers = {"Authorization": "Bearer bench"}
        if fields:
            from urllib3 import encode_multipart_formdata

            parts = {name: (name, value) if isinstance(value, bytes) else str(value) for name, value in fields.items()}
            body, headers["Content-Type"] = encode_multipart_formdata(parts)
        try:
            self._connection.request(method, path, body, headers)
            answer = self._connection.getresponse()
        except ConnectionError:  # the server closes a connection that was idle
            self._connection.close()
            self._connection.request(method, path, body, headers)
            answer = self._connection.getresponse()
        data = answer.read()
        assert answer.status < 300, data
        return json.loads(data) if data.startswith(b"{") else data

    def measured(self, call: Call) -> Call:
        """`call`, whose peak memory is the service's from now on."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        call.peak = lambda: process_status("VmHWM", self.process.pid)
        return call
