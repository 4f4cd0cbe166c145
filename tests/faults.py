"""Faults of the machine, made for real, and a backend that fails on request."""

import resource
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from edgefr.backends.choose import open_backend


@contextmanager
def full_disk():
    """The kernel refuses every write to a file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def killed_while_writing(code):
    """Runs Python that gets SIGKILL with half of its first file on the disk."""
    kill = "import os; os.fsync = lambda f: (os.ftruncate(f, os.fstat(f).st_size // 2), os.kill(os.getpid(), 9))"
    done = subprocess.run([sys.executable, "-c", f"{kill}\n{code}"], cwd=Path(__file__).parent, capture_output=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


class FaultyBackend:
    """The CPU's backend, which calls `fault(model, output)` after each run of a network while one is set."""

    def __init__(self, inner=None, control=None):
        self._inner, self._control = inner or open_backend("cpu"), control or self
        self.fault = None

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def on_new_stream(self):
        return FaultyBackend(self._inner.on_new_stream(), self._control)

    def capture(self, work):
        return work  # a recording would leave the faults out

    def runner(self, model, source, target, quick=False):
        inner = self._inner.runner(model, source, target, quick)

        def enqueue(stream):
            inner.enqueue(stream)
            if fault := self._control.fault:
                fault(model, target.array)

        return SimpleNamespace(enqueue=enqueue)

    @contextmanager
    def failing(self, fault):
        self.fault = fault
        try:
            yield
        finally:
            self.fault = None


def crash(model, output):
    raise RuntimeError("lost the device")


def in_the_background():
    return threading.current_thread().name.startswith("edgefr background")
