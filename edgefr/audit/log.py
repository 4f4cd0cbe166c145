"""What the log says: decisions, and the explanations and overrides that name them."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import numpy as np

from edgefr.audit.evidence import MAX_DAYS, EvidenceFolder
from edgefr.audit.hash_chain import FLAGGED, HashChain, Record
from edgefr.audit.locks import PROCESS_LOCK
from edgefr.core.errors import InputError, LogError
from edgefr.core.files import PathLike

Entry = dict[str, Any]  # a decision's record, with its latest explanation and all its overrides

_EXPIRY_SECONDS = 60
_LOST_AFTER = timedelta(minutes=10)  # an explanation that is still queued then was lost to a kill
_PAGE = 50


class AuditLog:
    def __init__(
        self,
        folder: PathLike,
        evidence_days: float | None = None,
        create: bool = True,
        retention_days: float | None = None,
    ) -> None:
        """With `evidence_days`, pictures of flagged decisions are kept for that long."""
        if evidence_days is not None and not 0 < evidence_days <= MAX_DAYS:
            raise InputError(f"expected to keep evidence for over 0 and up to {MAX_DAYS} days, got {evidence_days!r}")
        self.evidence_days, self.chain = evidence_days, HashChain(Path(folder).expanduser(), create)
        self.evidence = EvidenceFolder(self.chain.path.parent / "evidence")
        self.retention_days = retention_days
        self.unlogged = 0  # decisions that ended in `error` with no record, since the last `gap` record
        self._expiry_due = 0.0
        self.maintain()

    def maintain(self) -> None:
        """Records any gap, if the log can be written again, and deletes expired evidence."""
        with PROCESS_LOCK, suppress(LogError):
            if time.monotonic() >= self._expiry_due:
                self._expiry_due = time.monotonic() + _EXPIRY_SECONDS
                self.evidence.expire()
            if self.unlogged:
                self.chain.append("gap", "", {"unlogged_errors": self.unlogged})
                self.unlogged = 0

    def add_decision(self, decision: str, body: dict[str, Any], pictures: Mapping[str, np.ndarray]) -> None:
        self.maintain()
        days = self.evidence_days
        kept = self.evidence.keep(decision, pictures, days) if days and pictures else None
        self.chain.append("decision", decision, body | {"evidence": kept})

    def add_fault(self, decision: str, body: dict[str, Any]) -> None:
        """The `error` that a failed write became. If that cannot be written either, a later record counts it."""
        try:
            self.chain.append("decision", decision, body | {"evidence": None})
        except LogError:
            with PROCESS_LOCK:
                self.unlogged += 1

    def add_explanation(self, decision: str, status: str, explanation: Entry | None, error: str | None) -> None:
        self.chain.append("explanation", decision, {"status": status, "explanation": explanation, "error": error})

    def add_override(self, decision: str, outcome: str, officer: str, note: str) -> None:
        self.chain.append("override", decision, {"outcome": outcome, "officer": officer, "note": note})

    def entry(self, decision: str) -> Entry | None:
        return self._entries_of([decision]).get(decision)

    def _entries_of(self, decisions: Sequence[str]) -> dict[str, Entry]:
        """Returns the entries of these decisions by id, from one read of the log."""
        found: dict[str, Entry] = {}
        clauses = f"WHERE decision IN ({', '.join('?' * len(decisions))}) ORDER BY number"
        for record in self.chain.select(clauses, decisions):
            body, entry = _body(record), found.get(record.decision)
            if record.kind == "decision":
                heading = {"id": record.decision, "number": record.number, "time": record.time}
                found[record.decision] = {**heading, **body, "overrides": []}
            elif entry and record.kind == "explanation":
                entry |= {"explanation_status": body.get("status"), "explanation": body.get("explanation")}
            elif entry and record.kind == "override":
                entry["overrides"].append({"time": record.time, **body})
        for entry in found.values():
            if entry.get("explanation_status") == "queued":
                age = datetime.now(timezone.utc) - datetime.fromisoformat(entry["time"])
                entry["explanation_status"] = "lost" if age > _LOST_AFTER else "queued"
        return found

    def entries(self, flagged: bool = False, before: int | None = None) -> Iterator[Entry]:
        """Newest first, from under the record number `before`."""
        condition = FLAGGED if flagged else "kind = 'decision'"
        clauses, number = f"WHERE {condition} AND number < ? ORDER BY number DESC LIMIT {_PAGE}", before or 2**63 - 1
        while page := self.chain.select(clauses, (number,)):
            found = self._entries_of([record.decision for record in page])
            for record in page:
                # A decision that was interrupted as it was written has a second record, which is the one that holds.
                if (entry := found.get(record.decision)) and entry["number"] == record.number:
                    yield entry
            number = page[-1].number

    def close(self) -> None:
        self.chain.close()


def _body(record: Record) -> dict[str, Any]:
    try:
        return dict(json.loads(record.body))
    except (ValueError, TypeError) as error:
        raise LogError(f"record {record.number} of the log is damaged: run `edgefr audit verify`") from error
