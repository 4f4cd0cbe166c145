"""What a gallery knows of each subject, and the records in which that is stored."""

from __future__ import annotations

import math
import re
import secrets
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

import msgspec
import numpy as np

from edgefr.core.errors import InputError
from edgefr.core.results import Result

MAX_NAME = 200
_LAST_EXPIRY = datetime(9000, 1, 1, tzinfo=timezone.utc).timestamp()
_NAME_STEP = 32  # a subject is padded to a multiple of this, which hides its length and lets slots be used again

Expiry = datetime | timedelta | None


@dataclass(frozen=True)
class Entry:
    """One enrolled subject."""

    subject: str
    enrolled: datetime
    expires: datetime | None
    has_image: bool

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, with the times in ISO 8601."""
        enrolled, expires = (moment and moment.isoformat("T", "seconds") for moment in (self.enrolled, self.expires))
        return {"subject": self.subject, "enrolled": enrolled, "expires": expires, "has_image": self.has_image}


@dataclass(frozen=True)
class Candidate(Result):
    """An enrolled subject that a face resembles."""

    subject: str
    score: float


@dataclass(frozen=True)
class Enrolment(Result):
    """What adding a subject led to."""

    subject: str
    duplicates: tuple[Candidate, ...]  # other subjects that seem to have this face. The gate refers them all


class Record(msgspec.Struct, frozen=True, gc=False):
    """An entry as it is stored, without its embedding."""

    subject: str
    enrolled: float  # in Unix time
    expires: float  # infinite for never
    has_image: bool
    token: int  # random. The header holds the sum of all tokens, so that no row can be dropped or brought back unseen

    @classmethod
    def new(cls, subject: str, expires: float, has_image: bool) -> Record:
        return cls(subject, time.time(), expires, has_image, secrets.randbits(64))

    def entry(self) -> Entry:
        expires = datetime.fromtimestamp(self.expires, timezone.utc) if math.isfinite(self.expires) else None
        return Entry(self.subject, datetime.fromtimestamp(self.enrolled, timezone.utc), expires, self.has_image)


def _layout(width: int) -> np.dtype:
    """A record's bytes, before its subject. The fields stand in the order of `Record`'s."""
    fields = [("enrolled", "<f8"), ("expires", "<f8"), ("has_image", "?"), ("token", "<u8")]
    return np.dtype([("embedding", "<f4", (width,)), *fields])


def pack_record(record: Record, embedding: np.ndarray) -> bytes:
    name = record.subject.encode()
    fixed = np.array((embedding, *msgspec.structs.astuple(record)[1:]), _layout(len(embedding))).tobytes()
    return fixed + name + bytes(-len(name) % _NAME_STEP)


def unpack_records(packed: Sequence[bytes], width: int) -> tuple[list[Record], np.ndarray]:
    """Returns the records, and their embeddings."""
    size = (layout := _layout(width)).itemsize
    table = np.frombuffer(b"".join([data[:size] for data in packed]), layout)
    subjects = [data[size:].rstrip(b"\0").decode() for data in packed]
    columns = (table[name].tolist() for name in Record.__struct_fields__[1:])
    return list(map(Record, subjects, *columns)), table["embedding"]


def clean_name(name: object, role: str = "a subject") -> str:
    """Returns a subject's or a gallery's name in one spelling, since macOS writes accents in another than Windows."""
    text = unicodedata.normalize("NFC", name).strip() if isinstance(name, str) else ""
    if not 0 < len(text) <= MAX_NAME or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", text):
        raise InputError(f"expected {role} as one line of text, of 1 to {MAX_NAME} characters")
    return text


def expiry_time(expires: Expiry) -> float:
    """Returns the Unix time of an expiry. A `datetime` with no time zone is in local time."""
    if expires is None:
        return math.inf
    if not isinstance(expires, datetime | timedelta):
        raise InputError(f"expected an expiry as a datetime or a timedelta, got {type(expires).__name__}")
    try:
        moment = expires.timestamp() if isinstance(expires, datetime) else time.time() + expires.total_seconds()
    except (OverflowError, ValueError, OSError):
        moment = math.nan
    if not time.time() < moment < _LAST_EXPIRY:
        raise InputError(f"expected an expiry in the future and before the year 9000, got {expires}")
    return moment


def parse_expiry(text: str) -> Expiry:
    """Reads a duration, such as `90m`, `12h` or `7d`, or an ISO 8601 time. Empty text is no expiry."""
    if not (text := text.strip()):
        return None
    try:
        if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text):
            return timedelta(seconds=float(found[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[found[2]])
        return datetime.fromisoformat(re.sub("Z$", "+00:00", text))
    except (ValueError, OverflowError):
        raise InputError(f"expected an expiry such as 90m, 12h, 7d or 2030-01-31T18:00Z, got {text!r}") from None
