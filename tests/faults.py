"""Faults of the machine, made for real."""

import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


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
