"""Finds decisions in the log."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from edgefr.audit.hash_chain import HashChain, time_text
from edgefr.audit.records import Record
from edgefr.audit.schema import FLAGGED, FOR_OFFICER
from edgefr.core.settings import DEFAULT_LANE

_PAGE = 50
_SCANNED = 2000  # records that one read may look at, so that a long search holds up no gate
_SCANNED_BY_INDEX = 20_000
_LABEL = "coalesce(json_extract(nullif(trim(private), ''), '$.label'), json_extract(body, '$.label'), '')"
_SUBJECT = "coalesce(json_extract(nullif(trim(private), ''), '$.subject'), '')"
_TEXT = f"{_LABEL} || char(10) || {_SUBJECT} || char(10) || decision"
_REVIEWED = "EXISTS (SELECT 1 FROM records later WHERE later.decision = records.decision AND later.kind = 'override')"


@dataclass(frozen=True)
class Search:
    """Which decisions are wanted. A time with no zone is UTC."""

    flagged: bool = False  # only `reject` and `refer`
    waiting: bool = False  # only those that were sent to an officer, and have no review
    text: str = ""  # part of a label, a subject or an id, in any case
    lane: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def pages(self, chain: HashChain, before: int | None = None) -> Iterator[list[Record]]:
        """The records of these decisions, newest first, from under the record number `before`."""
        conditions = ["kind = 'decision'", *[FLAGGED] * self.flagged]
        conditions += [FOR_OFFICER, f"NOT {_REVIEWED}"] * self.waiting
        wanted = {
            f"instr(casefold({_TEXT}), ?)": self.text.strip().casefold(),
            f"coalesce(json_extract(body, '$.lane'), '{DEFAULT_LANE}') = ?": self.lane,
            "time >= ?": self.since and time_text(self.since),
            "time <= ?": self.until and time_text(self.until),
        }
        given = {condition: value for condition, value in wanted.items() if value}
        where = " AND ".join([*conditions, *given, "number >= ?", "number < ?"])
        top = min(before or 2**62, chain.last_number() + 1)
        while top > 1:
            bottom = top - (_SCANNED_BY_INDEX if self.flagged or self.waiting else _SCANNED)
            page = chain.select(f"WHERE {where} ORDER BY number DESC LIMIT {_PAGE}", (*given.values(), bottom, top))
            top = page[-1].number if len(page) == _PAGE else bottom
            if page:
                yield page
