"""The public `Gallery`: a copy of the stored entries in memory, which follows every process's changes."""

from __future__ import annotations

import dataclasses
import itertools
import math
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgefr.core.chores import Chores
from edgefr.core.encryption import KeyLike, find_key
from edgefr.core.errors import GalleryError, InputError
from edgefr.core.files import PathLike
from edgefr.core.forks import restart_after_fork
from edgefr.core.reference import Reference
from edgefr.gallery.entries import (
    Candidate,
    Enrolment,
    Entry,
    Expiry,
    Record,
    clean_name,
    expiry_time,
    pack_record,
    unpack_records,
)
from edgefr.gallery.index import Index
from edgefr.gallery.storage import Storage
from edgefr.gallery.thresholds import search_thresholds

MAX_ENTRIES = 500_000
CANDIDATES = 5
_BATCH = 500  # entries that are written or erased at once, so that searches go on between them
_PAUSE_SECONDS = 0.03  # between two batches of erasures. SQLite lets a waiting process try every 25 ms at first
_RETRY_SECONDS = 10  # after expired entries could not be erased


class _Header(msgspec.Struct, frozen=True):
    """What is stored about the whole gallery. Its first entry binds it to an embedder."""

    embedder: str = ""  # the sha256 of the model's file
    width: int = 0  # of an embedding
    revision: int = 0  # counts every entry that was added or removed
    count: int = 0
    tokens: int = 0  # the sum of the records' tokens, modulo 2⁶⁴


class Found(NamedTuple):
    """The result of one search."""

    candidates: tuple[Candidate, ...]  # the best first
    size: int  # of the gallery, at that moment
    token: int | None = None  # tells the best candidate's entry from a later one under the same subject
    embedding: np.ndarray | None = None  # the best candidate's


class Gallery:
    """A folder of enrolled faces, one for each subject. Threads and processes may share it."""

    def __init__(self, folder: PathLike, key: KeyLike = None, *, create: bool = True, name: str | None = None) -> None:
        """With a key, given here or in the environment, a new gallery is encrypted and an existing one must be.

        `name` is what decisions call it, and by default the folder's.
        """
        if not str(folder):
            raise InputError("expected a gallery's folder, got an empty name")
        self.folder = Path(folder).expanduser().absolute()
        self.name = name or self.folder.name.encode(errors="replace").decode()
        self._storage, self._lock = Storage(self.folder, find_key(key), create), threading.RLock()
        weakref.finalize(self, self._storage.close)
        restart_after_fork(self)
        self._erasure_due = 0.0  # the earliest next try, by the monotonic clock
        self._chores = Chores()
        self._forget()
        self._try_to_expire()

    def __enter__(self) -> Gallery:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __len__(self) -> int:
        with self._reading():
            return len(self._records)

    def __iter__(self) -> Iterator[str]:
        """Yields the subjects, in the order of their enrolment."""
        return (entry.subject for entry in self.entries())

    def __contains__(self, subject: object) -> bool:
        with self._reading():
            return isinstance(subject, str) and bool(subject.strip()) and clean_name(subject) in self._slots

    @property
    def embedder(self) -> str | None:
        """The sha256 of the one model whose references it takes, or `None` before its first entry."""
        with self._reading():
            return self._header.embedder or None

    def check_embedder(self, sha256: str) -> None:
        """Raises an `InputError` unless the gallery is new, or its entries are from the model file with this hash."""
        if self.embedder not in (None, sha256):
            raise self._other_embedder()

    def _other_embedder(self) -> InputError:
        return InputError(f"the gallery {self.name} was made for another embedder: enroll again, into a new one")

    def entries(self) -> list[Entry]:
        """Returns what is known of each subject, in the order of their enrolment."""
        with self._reading():
            records = list(self._records.values())
        return [record.entry() for record in sorted(records, key=lambda record: record.enrolled)]

    def add(
        self,
        subject: str,
        reference: Reference,
        *,
        expires: Expiry = None,
        keep_image: bool = False,
        replace: bool = False,
    ) -> Enrolment:
        """Enrols a subject durably, and reports any others who seem to have the same face.

        `expires` is a `datetime`, or a `timedelta` from now. The picture is kept only with `keep_image`.
        A subject who is enrolled already is refused, unless `replace` is given.
        """
        record, stored = _prepare(subject, reference, expiry_time(expires), keep_image)
        self._try_to_expire()
        with self._writing():
            if replace and record.subject in self._slots:
                self._erase(self._slots[record.subject])
            self._bind(stored)
            found = self._candidates(stored.embedding, CANDIDATES)
            self._put([(record, stored)])
            size = len(self._records)
        maker = reference._maker
        alike = maker.duplicate_threshold(size) if maker else search_thresholds(stored.embedder, None, size).rival
        return Enrolment(record.subject, tuple(candidate for candidate in found if candidate.score >= alike))

    def add_many(
        self, references: Iterable[tuple[str, Reference]], *, expires: Expiry = None, keep_image: bool = False
    ) -> None:
        """Imports new subjects quickly, 500 to a write, without looking for duplicate faces.

        After an error, the earlier batches stay enrolled.
        """
        moment = expiry_time(expires)
        prepared = (_prepare(subject, reference, moment, keep_image) for subject, reference in references)
        while batch := list(itertools.islice(prepared, _BATCH)):
            self._try_to_expire()
            with self._writing():
                self._put(batch)

    def remove(self, subject: str) -> None:
        """Overwrites all that is stored of a subject. One who is not enrolled is an `InputError`."""
        self._try_to_expire()
        with self._writing():
            self._erase(self._slot_of(subject))

    def delete(self) -> None:
        """Overwrites every entry, and then deletes the file, and its folder if that holds nothing else."""
        with self._lock:
            with self._writing():
                for slot in list(self._records):
                    self._erase(slot)
            self._storage.delete()
            with suppress(OSError):
                self.folder.rmdir()

    def expire(self) -> None:
        """Overwrites the entries whose time is up, or raises `GalleryError`. Other uses of the gallery try that too.

        Those entries are never found again, even while the file cannot be written.
        """
        while self._has_expired_entries():
            with self._writing(most_expired=_BATCH):
                more = bool(self._expired)
            if more:
                time.sleep(_PAUSE_SECONDS)

    def _try_to_expire(self) -> None:
        if self._has_expired_entries() and time.monotonic() >= self._erasure_due:
            with self._chores.doing("erasing expired entries") as chore:
                self.expire()
            if chore.fault is not None:
                self._erasure_due = time.monotonic() + _RETRY_SECONDS

    def _has_expired_entries(self) -> bool:
        with self._reading(erase_expired=False):
            return bool(self._expired)

    def reference(self, subject: str, token: int | None = None, *, erase_expired: bool = True) -> Reference:
        """Returns a subject's stored reference. With a search's `token`, it must still be the entry that was found."""
        with self._reading(erase_expired):
            record = self._records[slot := self._slot_of(subject)]
            if token not in (None, record.token):
                raise InputError(f"that subject was enrolled anew in the gallery {self.name}")
            return Reference.from_bytes(self._storage.details(slot, record.token))

    def search(
        self, embedding: np.ndarray, count: int = CANDIDATES, embedder: str | None = None, *, erase_expired: bool = True
    ) -> Found:
        """Finds the entries that are most like an embedding, or a mean of some. It applies no threshold and no PAD.

        If the embedding's `embedder` is given, it must be the gallery's.
        Without `erase_expired` it writes nothing, and passes over the expired entries all the same.
        """
        query = np.asarray(embedding, np.float64)
        with self._reading(erase_expired):
            if not self._records:
                return Found((), 0)
            if embedder not in (None, self._header.embedder):
                raise self._other_embedder()
            if query.shape != (self._header.width,) or not np.linalg.norm(query) <= 1.0001 or count < 1:
                raise InputError(f"expected a unit embedding of {self._header.width} values, and a count of 1 or more")
            candidates = self._candidates(query, count)
            best = self._slots[candidates[0].subject]
            size, token = len(self._records), self._records[best].token
            return Found(candidates, size, token, self._index.embedding(best))

    def check(self) -> None:
        """Reads every entry's details, which opening leaves out, and raises `GalleryError` if any were altered."""
        with self._reading():
            slots = list(self._records)
        for start in range(0, len(slots), _BATCH):
            with self._reading():
                for slot in filter(self._records.__contains__, slots[start : start + _BATCH]):
                    self._storage.details(slot, self._records[slot].token)

    def close(self) -> None:
        """Lets go of the file, and of the entries in memory. A later use opens it again."""
        with self._lock:
            self._storage.close()
            self._forget()

    def restart(self) -> None:
        """Runs in a forked child, where another thread may have left a change half made."""
        if not self._lock.acquire(blocking=False):
            self._forget()
        self._lock = threading.RLock()
        self._storage.leave_connection()

    @contextmanager
    def _reading(self, erase_expired: bool = True) -> Iterator[None]:
        if erase_expired:
            self._try_to_expire()
        with self._lock, self._storage.reading():
            self._catch_up()
            self._hide_expired()
            yield

    @contextmanager
    def _writing(self, most_expired: int = MAX_ENTRIES) -> Iterator[None]:
        """First erases up to `most_expired` expired entries, so that no subject is stored twice.

        Memory changes along with the file. So if a write is undone, memory is read from the file again.
        """
        with self._lock:
            before = self._header
            try:
                with self._storage.writing():
                    self._catch_up()
                    before = self._header
                    self._hide_expired()
                    for slot in list(itertools.islice(self._expired, most_expired)):
                        self._erase(slot)
                    yield
                    if self._header != before:
                        self._storage.set_header(msgspec.msgpack.encode(self._header))
            except BaseException:
                if self._header != before:
                    self._forget()
                raise

    def _forget(self, width: int = 0, capacity: int = 0) -> None:
        self._header, self._index, self._next_expiry = _Header(), Index(width, capacity), math.inf
        self._records: dict[int, Record] = {}  # by slot
        self._expired: dict[int, Record] = {}  # by slot: those that are still stored, but found no more
        self._slots: dict[str, int] = {}  # by subject
        self._tokens = 0

    def _catch_up(self) -> None:
        """Reads what other processes have changed, or everything if that does not add up to the stored header."""
        data = self._storage.header()
        if (stored := msgspec.msgpack.decode(data, type=_Header) if data else _Header()) == self._header:
            return
        try:
            if self._header.width:
                changed = self._storage.changed_slots(self._header.revision)
                for slot in changed:
                    self._drop(slot)
                self._load(changed, stored.width)
            if not self._header.width or self._totals() != (stored.count, stored.tokens):
                self._forget(stored.width, stored.count + stored.count // 8)
                self._load(None, stored.width)
            if self._totals() != (stored.count, stored.tokens):
                raise GalleryError(f"the gallery {self.folder} was altered or damaged: entries are missing or added")
        except BaseException:
            self._forget()
            raise
        self._header = stored

    def _load(self, slots: Sequence[int] | None, width: int) -> None:
        for numbers, packed in self._storage.records(slots):
            self._hold(numbers, *unpack_records(packed, width))

    def _hold(self, slots: Sequence[int], records: Sequence[Record], embeddings: np.ndarray) -> None:
        self._index.add(slots, embeddings)
        self._records.update(zip(slots, records, strict=True))
        self._slots.update(zip([record.subject for record in records], slots, strict=True))
        self._tokens = (self._tokens + sum([record.token for record in records])) % 2**64
        self._next_expiry = min(self._next_expiry, *[record.expires for record in records])

    def _drop(self, slot: int) -> None:
        """Forgets whatever record is held of this slot."""
        record = self._unlist(slot) if slot in self._records else self._expired.pop(slot, None)
        if record is not None:
            self._tokens = (self._tokens - record.token) % 2**64

    def _unlist(self, slot: int) -> Record:
        record = self._records.pop(slot)
        self._slots.pop(record.subject, None)
        self._index.remove(slot)
        return record

    def _totals(self) -> tuple[int, int]:
        """What the header says of the stored records: their count, and the sum of their tokens."""
        return len(self._records) + len(self._expired), self._tokens

    def _bind(self, reference: Reference) -> None:
        embedder, width = reference.embedder, len(reference.embedding)
        if not self._header.embedder:
            self._header, self._index = _Header(embedder, width), Index(width)
        if (embedder, width) != (self._header.embedder, self._header.width):
            raise self._other_embedder()

    def _put(self, batch: Sequence[tuple[Record, Reference]]) -> None:
        if len(self._records) + len(batch) > MAX_ENTRIES:
            raise InputError(f"the gallery {self.name} would pass the limit of {MAX_ENTRIES:,} entries")
        subjects: set[str] = set()
        for record, reference in batch:
            self._bind(reference)
            if record.subject in self._slots or record.subject in subjects:
                raise InputError(f"{record.subject!r} is enrolled already: remove that entry first, or replace it")
            subjects.add(record.subject)
        slots = []
        for record, reference in batch:
            packed = pack_record(record, reference.embedding)
            slots.append(self._storage.put(packed, reference.to_bytes(), record.token, self._next_revision()))
        self._hold(slots, [record for record, _ in batch], np.array([reference.embedding for _, reference in batch]))
        self._count()

    def _erase(self, slot: int) -> None:
        self._storage.erase(slot, self._next_revision())
        self._drop(slot)
        self._count()

    def _hide_expired(self) -> None:
        if (now := time.time()) >= self._next_expiry:
            for slot in [slot for slot, record in self._records.items() if record.expires <= now]:
                self._expired[slot] = self._unlist(slot)
            self._next_expiry = min((record.expires for record in self._records.values()), default=math.inf)

    def _next_revision(self) -> int:
        self._header = msgspec.structs.replace(self._header, revision=self._header.revision + 1)
        return self._header.revision

    def _count(self) -> None:
        count, tokens = self._totals()
        self._header = msgspec.structs.replace(self._header, count=count, tokens=tokens)

    def _slot_of(self, subject: str) -> int:
        if (slot := self._slots.get(clean_name(subject))) is None:
            raise InputError(f"{subject!r} is not enrolled in the gallery {self.name}")
        return slot

    def _candidates(self, query: np.ndarray, count: int) -> tuple[Candidate, ...]:
        return tuple(Candidate(self._records[slot].subject, score) for slot, score in self._index.search(query, count))


def _prepare(subject: str, reference: Reference, expires: float, keep_image: bool) -> tuple[Record, Reference]:
    """Returns an entry's record, and its reference as it will be stored."""
    subject = clean_name(subject)
    if not isinstance(reference, Reference):
        raise InputError(f"expected a reference from Verifier.enroll, got {type(reference).__name__}")
    kept = reference if keep_image else dataclasses.replace(reference.prepared(), crop=None)
    Reference.from_bytes(kept.to_bytes())  # refuses what could not be read back, such as a NaN
    return Record.new(subject, expires, kept.crop is not None), kept
