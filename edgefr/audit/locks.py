"""Lets one thread of one process use a log at a time.

SQLite's own locks are POSIX locks, which a process loses when any of its code closes any handle of the database, as a
copy of the file does. A `flock` belongs to one handle, and so outlasts that.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

WAIT_SECONDS = 5
PROCESS_LOCK = threading.RLock()  # shared by every log of this process
_held: set[Path] = set()  # the folders that the holder of `PROCESS_LOCK` has locked

if sys.platform != "win32":
    import fcntl

    # A fork waits for the write in progress, so that the child inherits neither a connection nor a held lock.
    os.register_at_fork(
        before=PROCESS_LOCK.acquire, after_in_parent=PROCESS_LOCK.release, after_in_child=PROCESS_LOCK.release
    )


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Keeps other processes out of the log in `folder`, or raises `TimeoutError`. It may be nested.

    The caller holds `PROCESS_LOCK`.
    """
    if folder in _held or sys.platform == "win32":  # on Windows, SQLite's own locks belong to one handle
        yield
        return
    handle, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + WAIT_SECONDS
    try:
        while True:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process has held it for {WAIT_SECONDS} seconds") from None
                time.sleep(0.001)
        _held.add(folder)
        yield
    finally:
        _held.discard(folder)
        os.close(handle)
