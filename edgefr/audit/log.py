"""What the log says: decisions, and the explanations, overrides and erasures that name them."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import numpy as np

from edgefr.audit.evidence import MAX_DAYS, EvidenceFolder
from edgefr.audit.hash_chain import HashChain, time_text
from edgefr.audit.locks import PROCESS_LOCK
from edgefr.audit.records import Record
from edgefr.audit.reviews import check_supersedes, checked_review
from edgefr.audit.schema import UNERASED
from edgefr.audit.search import Search
from edgefr.core.encryption import KeyLike, find_key
from edgefr.core.errors import InputError, LogError
from edgefr.core.files import PathLike
from edgefr.core.settings import DEFAULT_LANE

LogEntry = dict[str, Any]  # a decision's record, with its latest explanation, all its overrides and any erasure

MAX_RETENTION_DAYS = 36_500
_EVERY_DECISION = Search()
_EXPIRY_SECONDS = 60  # between two looks for what has expired, at most
_ERASED_AT_ONCE = 200
_LOST_AFTER = timedelta(minutes=10)  # an explanation that is still queued then was lost to a kill


class AuditLog:
    def __init__(
        self,
        folder: PathLike,
        evidence_days: float | None = None,
        create: bool = True,
        retention_days: float | None = None,
        key: KeyLike = None,
    ) -> None:
        """With `evidence_days`, pictures of flagged decisions are kept for that long.

        With `retention_days`, each decision is erased at that age. With a key, the pictures are encrypted.
        """
        if evidence_days is not None and not 0 < evidence_days <= MAX_DAYS:
            raise InputError(f"expected to keep evidence for over 0 and up to {MAX_DAYS} days, got {evidence_days!r}")
        if retention_days is not None:
            _check_age(retention_days)
        self.evidence_days, self.retention_days = evidence_days, retention_days
        self.chain = HashChain(Path(folder).expanduser(), create)
        self.evidence = EvidenceFolder(self.chain.path.parent / "evidence", find_key(key))
        self.unlogged = 0  # decisions that ended in `error` with no record, since the last `gap` record
        self._expiry_due = 0.0
        self.maintain()

    def maintain(self) -> None:
        """Records any gap, if the log can be written again. Deletes expired evidence, and erases old decisions."""
        with PROCESS_LOCK, suppress(LogError):
            if self.unlogged:
                self.chain.append("gap", "", {"unlogged_errors": self.unlogged})
                self.unlogged = 0
        if time.monotonic() >= self._expiry_due:
            days = self.retention_days
            self._expiry_due = time.monotonic() + min(_EXPIRY_SECONDS, 8640 * (days or 1))  # a tenth of a short period
            self.evidence.expire()
            if days is not None:
                with suppress(LogError):  # the next decision meets the same fault, and reports it
                    self.erase_older_than(days)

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

    def add_explanation(self, decision: str, status: str, explanation: LogEntry | None, error: str | None) -> None:
        self.chain.append("explanation", decision, {"status": status, "explanation": explanation, "error": error})

    def add_override(
        self,
        decision: str,
        outcome: str,
        officer: str,
        note: str,
        supersedes: int | None = None,
        named_by: str = "caller",
    ) -> LogEntry:
        """Records a review. `named_by` says who vouches for the officer's name: the `caller`, or their `credential`."""

        def check(records: list[Record]) -> None:
            if not (entry := _entries_in(records).get(decision)):
                raise _unknown(decision)
            check_supersedes(entry["overrides"], supersedes)

        review = checked_review(outcome, officer, note) | {"supersedes": supersedes, "named_by": named_by}
        self.chain.append("override", decision, review, check)
        return self.known_entry(decision)

    def erase(self, decision: str) -> LogEntry:
        """Erases a decision's label, notes and pictures for good. Doing it again changes nothing."""
        self._erase([self.known_entry(decision)["id"]], "request")
        return self.known_entry(decision)

    def erase_older_than(self, days: float) -> int:
        """Erases each decision of that age, and returns how many there were."""
        _check_age(days)
        self.chain.upgrade()
        count, oldest = 0, time_text(datetime.now(timezone.utc) - timedelta(days))
        while due := self.chain.select(f"WHERE {UNERASED} AND time < ? LIMIT {_ERASED_AT_ONCE}", (oldest,)):
            self._erase(decisions := list(dict.fromkeys(record.decision for record in due)), "retention")
            count += len(decisions)
        return count

    def _erase(self, decisions: Sequence[str], cause: str) -> None:
        self.evidence.erase(decisions)  # first, so that no kill leaves a picture behind a recorded erasure
        self.chain.erase(decisions, cause)

    def entry(self, decision: str) -> LogEntry | None:
        return self.entries_of([decision]).get(decision)

    def known_entry(self, decision: str) -> LogEntry:
        if (entry := self.entry(decision)) is None:
            raise _unknown(decision)
        return entry

    def entries_of(self, decisions: Sequence[str]) -> dict[str, LogEntry]:
        """Returns the entries of these decisions by id, from one read of the log."""
        clauses = f"WHERE decision IN ({', '.join('?' * len(decisions))}) ORDER BY number"
        return _entries_in(self.chain.select(clauses, decisions))

    def entries(self, search: Search = _EVERY_DECISION, before: int | None = None) -> Iterator[LogEntry]:
        """Newest first, from under the record number `before`."""
        for page in search.pages(self.chain, before):
            found = self.entries_of([record.decision for record in page])
            for record in page:
                # A decision that was interrupted as it was written has a second record, which is the one that holds.
                if (entry := found.get(record.decision)) and entry["number"] == record.number:
                    yield entry

    def close(self) -> None:
        self.chain.close()


def _check_age(days: float) -> None:
    if not 0 < days <= MAX_RETENTION_DAYS:
        raise InputError(f"expected a retention of over 0 and up to {MAX_RETENTION_DAYS} days, got {days!r}")


def _unknown(decision: str) -> InputError:
    return InputError(f"no decision in the log has the id {decision!r}")


def _entries_in(records: Iterable[Record]) -> dict[str, LogEntry]:
    """Puts together what these records, oldest first, say of each decision."""
    found: dict[str, LogEntry] = {}
    for record in records:
        body, entry = record.fields(), found.get(record.decision)
        if record.kind == "decision":
            heading = {"id": record.decision, "number": record.number, "time": record.time, "lane": DEFAULT_LANE}
            later: LogEntry = {"overrides": [], "final_outcome": body.get("outcome"), "erased": None}
            found[record.decision] = heading | body | later
        elif entry and record.kind == "explanation":
            entry |= {"explanation_status": body.get("status"), "explanation": body.get("explanation")}
        elif entry and record.kind == "override":
            entry["overrides"].append({"id": record.number, "time": record.time, **body})
            entry["final_outcome"] = body.get("outcome")
        elif entry and record.kind == "erasure":
            entry |= {"erased": record.time, "evidence": None}
    for entry in found.values():
        entry["waiting"] = entry.get("outcome") in ("reject", "refer", "error") and not entry["overrides"]
        if entry.get("explanation_status") == "queued":
            age = datetime.now(timezone.utc) - datetime.fromisoformat(entry["time"])
            entry["explanation_status"] = "lost" if age > _LOST_AFTER else "queued"
    return found
