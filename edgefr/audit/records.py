"""One record of the log, and the check of a run of them.

Text that may name a traveller lies outside a record's hash, in its private part. The body holds only that part's
SHA-256, so the part can be erased and the chain still verifies. A salt in the part keeps guesses from being tested.
"""

from __future__ import annotations

import hashlib
import json
import secrets
from collections.abc import Iterable
from typing import Any, NamedTuple

from edgefr.core.errors import LogError

FIRST_HASH = "0" * 64
SEAL = "private_sha256"
# The fields of each kind of body that can be erased, and what each reads as afterwards.
PRIVATE_FIELDS: dict[str, dict[str, Any]] = {
    "decision": {"label": "", "subject": None, "candidates": []},
    "override": {"note": ""},
}


def to_json(data: dict[str, Any]) -> str:
    return json.dumps(data, allow_nan=False, separators=(",", ":"))


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Record(NamedTuple):
    number: int
    time: str
    kind: str
    decision: str  # the id of the decision that it is about
    body: str  # JSON
    hash: str = ""
    private: str | None = None  # JSON; `None` if it has none, or that was erased
    former_hash: str | None = None  # the hash that it had in format 1

    def hash_after(self, previous: str) -> str:
        return _sha256("\n".join(map(str, (previous, *self[:5]))))

    def fields(self) -> dict[str, Any]:
        """The body, with whatever is left of its private part put back."""
        try:
            body, private = dict(json.loads(self.body)), dict(json.loads(self.private or "{}"))
        except (ValueError, TypeError) as error:
            raise LogError(f"record {self.number} of the log is damaged: run `edgefr audit verify`") from error
        return {name: private.get(name, value) for name, value in body.items() if name != SEAL}

    @property
    def seal(self) -> str | None:
        """The SHA-256 of the private part that it was written with. That is always the body's last field."""
        _, found, rest = self.body.rpartition(f'"{SEAL}":"')
        return rest[:64] if found else None


def split(kind: str, fields: dict[str, Any], **more: str) -> tuple[str, str | None]:
    """A record's body and its private part, which also takes `more`."""
    blanks = {name: blank for name, blank in PRIVATE_FIELDS.get(kind, {}).items() if name in fields}
    if not blanks:
        return to_json(fields), None
    private = to_json({"salt": secrets.token_hex(16), **{name: fields[name] for name in blanks}, **more})
    return to_json(fields | blanks | {SEAL: _sha256(private)}), private


def check_chain(records: Iterable[Record], written: int, known: str | None) -> tuple[int, str, str | None]:
    """How many records are sound, the last one's hash, and what is wrong. `known` is a hash noted earlier."""
    count, head, former, seen = 0, FIRST_HASH, FIRST_HASH, known in (None, FIRST_HASH)
    blanked: dict[str, tuple[int, str]] = {}  # by decision: the count and head before text that no erasure explains
    for record in records:
        if record.number != count + 1:
            return count, head, f"record {count + 1} is missing"
        seal = record.seal
        erased = seal is not None and record.private is None
        sealed = record.private is None or _sha256(record.private) == seal
        if record.hash != record.hash_after(head) or not sealed or not (erased or _fits_format_1(record, former)):
            return count, head, f"record {record.number} was altered"
        if erased:
            blanked.setdefault(record.decision, (count, head))
        elif record.kind == "erasure":
            blanked.pop(record.decision, None)
        count, head, former = count + 1, record.hash, record.former_hash or ""
        seen = seen or known in (record.hash, record.former_hash)
    if count < written:
        return count, head, f"record {count + 1} is missing"
    if blanked:
        count, head = min(blanked.values())
        return count, head, f"record {count + 1} was altered: its text is gone, and no erasure is recorded"
    return count, head, None if seen else "no record has the given hash, so the log was cut short or rewritten"


def _fits_format_1(record: Record, previous: str) -> bool:
    """Whether a migrated record still gives the hash that it had, so that a head noted then still vouches for it."""
    if record.former_hash is None:
        return True
    body = record.body
    if record.private is not None:
        fields = record.fields()
        body = json.loads(record.private).get("former_body") or to_json(fields)
        if json.loads(body) != fields:
            return False
    return record._replace(body=body).hash_after(previous) == record.former_hash
