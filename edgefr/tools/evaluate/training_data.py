"""Remembers which files and subjects a model was trained on, so that no threshold is set on them.

A model makes almost no errors on its own training data, so a threshold set there promises rates that no site will see.
"""

from __future__ import annotations

import hashlib
import heapq
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

from tqdm import tqdm

from edgefr.core.errors import InputError
from edgefr.models.manifest import Model, TrainedOn
from edgefr.tools.evaluate.pad_lists import subject_key

MAX_FINGERPRINTS = 50_000  # of each kind. Past it a random sample is kept, so that a manifest stays under 1 MiB
_FINGERPRINT_BYTES = 6


class Labelled(Protocol):
    """A photo or a PAD presentation."""

    @property
    def path(self) -> Path: ...

    @property
    def subject(self) -> str: ...


def _file_fingerprint(path: Path) -> bytes:
    """Depends on the content alone, so a copy under another name has the same one."""
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return digest.digest()[:_FINGERPRINT_BYTES]


def _subject_fingerprint(subject: str) -> bytes:
    return hashlib.sha256(subject_key(subject).encode(errors="surrogateescape")).digest()[:_FINGERPRINT_BYTES]


def _packed(fingerprints: set[bytes]) -> bytes:
    return b"".join(heapq.nsmallest(MAX_FINGERPRINTS, fingerprints))


def _unpacked(packed: bytes) -> set[bytes]:
    return {packed[start : start + _FINGERPRINT_BYTES] for start in range(0, len(packed), _FINGERPRINT_BYTES)}


def fingerprint_data(items: Sequence[Labelled], unnamed: Iterable[Path] = ()) -> TrainedOn:
    """Returns the manifest's record of these items, and of further files whose subjects are not known."""
    paths = tqdm({*(item.path for item in items), *unnamed}, "fingerprinting", leave=False, disable=None)
    subjects = {item.subject for item in items if item.subject}
    return TrainedOn(_packed(set(map(_file_fingerprint, paths))), _packed(set(map(_subject_fingerprint, subjects))))


def combined(first: TrainedOn, second: TrainedOn) -> TrainedOn:
    """Returns the record of a model that has learnt from both sets of data."""
    return TrainedOn(
        _packed(_unpacked(first.files + second.files)), _packed(_unpacked(first.subjects + second.subjects))
    )


def check_not_trained_on(models: Sequence[Model], items: Sequence[Labelled]) -> None:
    """Refuses `items` if one of the models was trained on any of their files or subjects."""
    for model in models:
        name, record = model.manifest.name, model.manifest.trained_on
        if record is None:
            continue
        advice = "a threshold set on training data hides the model's errors, so calibrate on other people"
        files, subjects = _unpacked(record.files), _unpacked(record.subjects)
        for item in items:
            if _file_fingerprint(item.path) in files:
                raise InputError(f"{name} was trained on {item.path}, or on a copy of it: {advice}")
        for item in items:
            if item.subject and _subject_fingerprint(item.subject) in subjects:
                raise InputError(
                    f"{name} was trained on the subject {item.subject}, who is in {item.path}: {advice}. "
                    "If this is another person with the same name, rename the subject"
                )
