"""What `/v1/events` tells. Decisions, reviews and erasures are read from the log, so a stream resumes after a restart.

An event's id is its record's number in millions. Events that the log lacks, such as faults, are remembered here, and
count on from the record before them.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from edgefr.audit.log import AuditLog
from edgefr.service import limits

_PER_RECORD = 1_000_000
_PAGE = 200
_NAMES = {"decision": "decision", "override": "review", "erasure": "erasure"}


class Event(NamedTuple):
    id: int
    name: str
    data: dict[str, Any]


class Events:
    def __init__(self, log: AuditLog, on_logged: Callable[[Event], None]) -> None:
        """`on_logged` hears of each new event of the log before any stream does, whichever process wrote it."""
        self._log, self._on_logged = log, on_logged
        self._reading, self._counting = threading.Lock(), threading.Lock()
        self._unlogged: deque[Event] = deque(maxlen=limits.REMEMBERED_FAULTS)
        self.latest = log.chain.last_number() * _PER_RECORD  # the id up to which streams may read
        self.listeners: list[Callable[[], object]] = []  # woken when that grows
        self.ended = False

    def catch_up(self) -> None:
        """Takes in what has been logged since the last call."""
        with self._reading:
            while True:
                events, reached = self._logged(self.latest, 2**62)
                if reached <= self.latest:
                    return
                for event in events:
                    self._on_logged(event)
                with self._counting:
                    self.latest = reached
                self._wake()

    def add_unlogged(self, name: str, data: dict[str, Any]) -> None:
        with self._counting:
            self._unlogged.append(Event(self.latest + 1, name, data))
            self.latest += 1
        self._wake()

    def resume_point(self, last_id: int) -> int:
        """Where a stream goes on whose last event was `last_id`, which may be from before a restart."""
        with self._counting:
            remembered = any(event.id == last_id for event in self._unlogged)
            return last_id if remembered else min(last_id - last_id % _PER_RECORD, self.latest)

    def after(self, last_id: int) -> tuple[list[Event], int]:
        """The next few events in order, and the id that they reach."""
        with self._counting:
            latest, unlogged = self.latest, list(self._unlogged)
        logged, reached = (
            self._logged(last_id, latest) if last_id // _PER_RECORD < latest // _PER_RECORD else ([], latest)
        )
        if reached == last_id or reached // _PER_RECORD == latest // _PER_RECORD:
            reached = latest
        return sorted([*logged, *(event for event in unlogged if last_id < event.id <= reached)]), reached

    def _logged(self, last_id: int, latest: int) -> tuple[list[Event], int]:
        clauses = f"WHERE number > ? AND number <= ? ORDER BY number LIMIT {_PAGE}"
        if not (records := self._log.chain.select(clauses, (last_id // _PER_RECORD, latest // _PER_RECORD))):
            return [], last_id
        told = [record for record in records if record.kind in _NAMES]
        entries, events = self._log.entries_of([record.decision for record in told]) if told else {}, []
        for record in told:
            entry = entries.get(record.decision)
            if entry and (record.kind != "decision" or record.number == entry["number"]):  # else a later one holds
                reviews = {item["id"]: item for item in entry["overrides"]}
                own = {"review": reviews[record.number]} if record.number in reviews else {}
                events.append(Event(record.number * _PER_RECORD, _NAMES[record.kind], entry | own))
        return events, records[-1].number * _PER_RECORD

    def end(self) -> None:
        """Makes each stream send what is left, and close."""
        self.ended = True
        self._wake()

    def _wake(self) -> None:
        for listener in self.listeners.copy():
            listener()
