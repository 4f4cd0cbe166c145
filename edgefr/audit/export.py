"""The log as text, written as it is read."""

from __future__ import annotations

import json
from typing import TextIO

from edgefr.audit.log import AuditLog, LogEntry
from edgefr.core.files import write_rows

_PLAIN = (
    "time",
    "id",
    "label",
    "outcome",
    "match_score",
    "match_threshold",
    "attack_score",
    "attack_threshold",
    "pack",
)
_OVERRIDE = ("outcome", "officer", "note", "time")
_LAST = ("lane", "final_outcome", "erased", "gallery", "gallery_size", "subject")


def write_lines(log: AuditLog, file: TextIO) -> None:
    """Oldest first. A body stays the text that was hashed, so that anyone can check the chain."""
    file.writelines(json.dumps(record._asdict()) + "\n" for record in log.chain)


def _row(entry: LogEntry) -> list[object]:
    override = entry["overrides"][-1] if entry["overrides"] else {}
    summary = (entry["explanation"] or {}).get("summary")
    reasons = " ".join(entry["reasons"])
    return [*map(entry.get, _PLAIN), reasons, summary, *map(override.get, _OVERRIDE), *map(entry.get, _LAST)]


def write_csv(log: AuditLog, file: TextIO) -> None:
    """Newest first, each decision with its last override."""
    header = (*_PLAIN, "reasons", "explanation", *(f"override_{name}" for name in _OVERRIDE), *_LAST)
    write_rows(file, header, map(_row, log.entries()))
