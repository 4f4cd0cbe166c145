"""Enrolled references, held in memory only, and not for long."""

from __future__ import annotations

import itertools
import threading
import time
import uuid
from dataclasses import replace

from edgefr.core.reference import Reference
from edgefr.service import limits
from edgefr.service.limits import Refusal

_MAX_MASKED = 8  # sets of bands whose embeddings are kept of an uploaded reference


class References:
    def __init__(self) -> None:
        self._by_id: dict[str, tuple[Reference, float]] = {}  # with the time at which each expires
        self._lock = threading.Lock()

    def add(self, reference: Reference) -> str:
        kept = replace(reference, masked=dict(itertools.islice(reference.masked.items(), _MAX_MASKED)))
        with self._lock:
            if len(self._by_id) >= limits.REFERENCES:
                raise Refusal(429, f"the service holds its limit of {limits.REFERENCES} references: delete some")
            self._by_id[name := uuid.uuid4().hex] = kept, time.monotonic() + limits.REFERENCE_SECONDS
        return name

    def get(self, name: str, remove: bool = False) -> Reference:
        with self._lock:
            if name not in self._by_id:
                raise Refusal(404, "no reference has this id: it may have expired")
            return (self._by_id.pop(name) if remove else self._by_id[name])[0]

    def expire(self) -> None:
        with self._lock:
            self._by_id = {name: item for name, item in self._by_id.items() if item[1] > time.monotonic()}
