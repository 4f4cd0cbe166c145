"""The service's own lines on standard error: one for each decision, review and fault. None holds a label or a note."""

from __future__ import annotations

import logging
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler

JOURNAL = logging.getLogger("edgefr")
_BACKLOG = 10_000  # lines. Later ones are dropped until the reader is back


class _DroppingHandler(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            super().enqueue(record)


@contextmanager
def journal_on_stderr() -> Iterator[None]:
    """The lines go out on a thread of their own, so that a reader who stalls holds up no gate."""
    lines: queue.Queue[logging.LogRecord | None] = queue.Queue(_BACKLOG)

    def write() -> None:
        with suppress(OSError), open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as stream:
            while record := lines.get():
                stream.write(f"{' '.join(record.getMessage().splitlines())}\n".encode(errors="replace"))

    handler, writer = _DroppingHandler(lines), threading.Thread(target=write, name="edgefr journal", daemon=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    JOURNAL.addHandler(handler)
    JOURNAL.setLevel(logging.INFO)
    writer.start()
    try:
        yield
    finally:
        JOURNAL.removeHandler(handler)
        with suppress(queue.Full):
            lines.put_nowait(None)
        writer.join(1)
