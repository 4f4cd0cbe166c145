"""What the log says: decisions, and the explanations, overrides and erasures that name them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import numpy as np

from edgefr.audit.evidence import MAX_DAYS, EvidenceFolder, delete, written_before
from edgefr.audit.hash_chain import HashChain, time_text
from edgefr.audit.locks import PROCESS_LOCK
from edgefr.audit.records import Record
from edgefr.audit.reviews import check_supersedes, checked_review
from edgefr.audit.schema import UNERASED
from edgefr.audit.search import Search
from edgefr.core.chores import Chores, Housekeeping
from edgefr.core.encryption import KeyLike, find_key
from edgefr.core.errors import InputError, LogError
from edgefr.core.files import PathLike
from edgefr.core.settings import DEFAULT_LANE
from edgefr.media.images import encode_image

LogEntry = dict[str, Any]  # a decision's record, with its latest explanation, all its overrides and any erasure

MAX_RETENTION_DAYS = 36_500
_EVERY_DECISION = Search()
_EXPIRY_SECONDS = 60  # between two looks for what has expired, at most
_RETRY_SECONDS = 0.5
_ERASED_AT_ONCE = 100
_PAUSE_SECONDS = 0.005  # between two batches of erasures, in which a decision that waits gets the log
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
        self._corrections: dict[str, LogEntry] = {}  # by decision: what has to take the place of its record
        period = min(_EXPIRY_SECONDS, 8640 * (retention_days or 1))  # a tenth of a short retention
        self._chores, self._housekeeping = Chores(), Housekeeping(period)
        self._housekeeping.run_now(self._keep_house)

    def _keep_house(self, stop: threading.Event) -> None:
        with self._chores.doing("deleting expired evidence"):
            self.evidence.expire()
        if self.retention_days is not None:
            with self._chores.doing("erasing decisions past their retention"):
                self.erase_older_than(self.retention_days, stop)

    def maintain(self) -> None:
        """Writes what could not be written earlier, and starts the housekeeping if that is due."""
        self._housekeeping.start_if_due(self._keep_house)
        self._write_backlog()

    def _write_backlog(self) -> None:
        if not (self.unlogged or self._corrections):
            return
        with self.chain.held():
            for decision, body in list(self._corrections.items()):
                self.chain.append("decision", decision, body)
                del self._corrections[decision]
            if self.unlogged:
                self.chain.append("gap", "", {"unlogged_errors": self.unlogged})
                self.unlogged = 0

    def add_decision(
        self,
        decision: str,
        body: LogEntry,
        pictures: Mapping[str, np.ndarray],
        correction: Callable[[], LogEntry | None] = lambda: None,
    ) -> None:
        """`correction` may give a body that takes the place of `body`. It is asked just before the write and after it.

        No other user of the log gets in between the write and a correction.
        """
        days = self.evidence_days
        encoded = {name: encode_image(picture, "JPEG") for name, picture in pictures.items()} if days else {}
        with self.chain.held():
            self._write_backlog()
            try:
                kept = self.evidence.keep(decision, encoded, days) if days and encoded else None
                self.chain.append("decision", decision, lambda: (correction() or body) | {"evidence": kept})
            except BaseException:
                with suppress(LogError):  # they still expire
                    delete(self.evidence.files().get(decision, ()) if encoded else ())
                raise
            if (corrected := correction()) is not None:
                self._corrections[decision] = corrected | {"evidence": kept}
                self._write_backlog()
        self._housekeeping.start_if_due(self._keep_house)

    def add_fault(self, decision: str, body: LogEntry) -> None:
        """The `error` that a failed write became. If that cannot be written either, a later record counts it."""
        with PROCESS_LOCK:
            if decision in self._corrections:  # its first record was written, and must not stand
                self._corrections[decision] = body | {"evidence": None}
                with suppress(RuntimeError):  # Python is exiting
                    threading.Thread(target=self._insist, name="edgefr log correction", daemon=True).start()
                return
            try:
                self.chain.append("decision", decision, body | {"evidence": None})
            except LogError:
                self.unlogged += 1

    def _insist(self) -> None:
        """Tries the corrections again until they are written, since other processes read the record before them."""
        while self._corrections and not self._housekeeping.stop.wait(_RETRY_SECONDS):
            with self._chores.doing("correcting the record of an accept"):
                self._write_backlog()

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
        review = checked_review(outcome, officer, note) | {"supersedes": supersedes, "named_by": named_by}
        with self.chain.held():
            self._write_backlog()
            check_supersedes(self.known_entry(decision)["overrides"], supersedes)
            self.chain.append("override", decision, review)
        return self.known_entry(decision)

    def erase(self, decision: str) -> LogEntry:
        """Erases a decision's label, notes and pictures for good. Doing it again changes nothing."""
        pictures = self.evidence.files()
        if self.entry(decision) is None:  # a kill may have left its pictures, with no record
            delete(pictures.get(decision, ()))
            raise _unknown(decision)
        self._erase([decision], "request", pictures)
        return self.known_entry(decision)

    def erase_older_than(self, days: float, stop: threading.Event | None = None) -> int:
        """Erases each decision of that age, or as many as it can before `stop` is set, and returns how many."""
        _check_age(days)
        self.chain.upgrade()
        count, oldest = 0, time_text(datetime.now(timezone.utc) - timedelta(days))
        pictures, stop = self.evidence.files(), stop or threading.Event()
        while due := self.chain.select(f"WHERE {UNERASED} AND time < ? LIMIT {_ERASED_AT_ONCE}", (oldest,)):
            self._erase(decisions := list(dict.fromkeys(record.decision for record in due)), "retention", pictures)
            count += len(decisions)
            if stop.wait(_PAUSE_SECONDS):
                return count
        self._delete_orphans(pictures, days)
        return count

    def _erase(self, decisions: Sequence[str], cause: str, pictures: Mapping[str, list[Path]]) -> None:
        # The pictures go first, so that no kill leaves one behind a recorded erasure.
        delete(path for decision in decisions for path in pictures.get(decision, ()))
        with self.chain.held():
            self._write_backlog()
            self.chain.erase(decisions, cause)

    def recorded_pictures(self, decisions: Sequence[str]) -> set[str]:
        """Returns those of the decisions that have pictures, by their records."""
        found: set[str] = set()
        for start in range(0, len(decisions), _ERASED_AT_ONCE):
            entries = self.entries_of(decisions[start : start + _ERASED_AT_ONCE])
            found.update(decision for decision, entry in entries.items() if entry.get("evidence"))
        return found

    def _delete_orphans(self, pictures: Mapping[str, list[Path]], days: float) -> None:
        """Deletes the pictures of that age that no record names, as a kill during a write leaves them."""
        latest = time.time() - days * 86400
        old = [decision for decision, paths in pictures.items() if written_before(paths[0], latest)]
        delete(path for decision in set(old) - self.recorded_pictures(old) for path in pictures[decision])

    def entry(self, decision: str) -> LogEntry | None:
        return self.entries_of([decision]).get(decision)

    def known_entry(self, decision: str) -> LogEntry:
        if (entry := self.entry(decision)) is None:
            raise _unknown(decision)
        return entry

    def entries_of(self, decisions: Sequence[str]) -> dict[str, LogEntry]:
        """Returns the entries of these decisions by id, from one read of the log."""
        clauses = f"WHERE decision IN ({', '.join('?' * len(decisions))}) ORDER BY number"
        with PROCESS_LOCK:
            entries = _entries_in(self.chain.select(clauses, decisions))
            for decision in entries.keys() & self._corrections.keys():
                body = self._corrections[decision]
                entries[decision] |= body | {"final_outcome": body["outcome"], "waiting": body["outcome"] == "error"}
        return entries

    def entries(self, search: Search = _EVERY_DECISION, before: int | None = None) -> Iterator[LogEntry]:
        """Newest first, from under the record number `before`."""
        for page in search.pages(self.chain, before):
            found = self.entries_of([record.decision for record in page])
            for record in page:
                # A decision that was interrupted or withdrawn as it was written has a second record, which holds.
                if (entry := found.get(record.decision)) and entry["number"] == record.number:
                    yield entry

    def close(self) -> None:
        self._housekeeping.close()
        with suppress(LogError):  # the callers have been told of that fault
            self._write_backlog()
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
