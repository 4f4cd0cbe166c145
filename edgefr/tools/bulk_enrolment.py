"""Enrols many people from a folder or a list, and says why each photo that was left out was refused."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgefr.core.errors import InputError
from edgefr.core.files import PathLike, naturally_sorted
from edgefr.gallery.entries import Enrolment, Expiry, clean_name, parse_expiry
from edgefr.gallery.gallery import Gallery
from edgefr.tools.evaluate.tables import read_table
from edgefr.verifier import Verifier

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
_STRAYS = ("thumbs.db", "desktop.ini", "__macosx")
_COLUMNS = {
    "image_path": ("path", "file", "image", "filename", "photo"),
    "subject": ("identity", "person", "subject_id", "name"),
    "expires": ("expiry",),
}


class Applicant(NamedTuple):
    """One photo or saved reference, and whom it is to be enrolled as."""

    path: Path
    subject: str
    expires: str = ""  # as a list gives it


class Refusal(NamedTuple):
    path: Path
    subject: str
    cause: str


def read_applicants(source: PathLike) -> list[Applicant]:
    """Reads a CSV list, a folder, or one file. A file's subject is its own name, or that of the subfolder it is in.

    Every file in a folder is taken, so that one that is no photo is refused by name, and is not passed over.
    """
    path = Path(source)
    if os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises on a long name)
        files = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
        linked = (file for item in path.iterdir() if item.is_symlink() and item.is_dir() for file in item.iterdir())
        found = []
        for file in naturally_sorted([*files, *linked]):
            parts = file.relative_to(path).parts
            if file.is_file() and not any(part.startswith(".") or part.lower() in _STRAYS for part in parts):
                found.append(Applicant(file, parts[0] if parts[1:] else file.stem))
        if not found:
            raise InputError(f"{path} is a folder with no photos")
        return found
    if path.suffix.lower() not in LIST_SUFFIXES:
        return [Applicant(path, path.stem)]
    found = []
    for row in read_table(path, _COLUMNS, ("image_path", "subject")):
        file = path.parent / row.cells["image_path"]
        with suppress(InputError):  # one missing photo is refused in its turn, and stops no other
            file = row.file("image_path", (path.parent, Path()))
        found.append(Applicant(file, row.cells["subject"], row.cells["expires"]))
    return found


def enroll_all(
    verifier: Verifier,
    gallery: Gallery,
    applicants: Iterable[Applicant],
    expires: Expiry = None,
    keep_image: bool = False,
    replace: bool = False,
) -> Iterator[Enrolment | Refusal]:
    """Yields each applicant's result once it is durable. Of a subject's photos, the first good one is taken."""
    added: set[str] = set()
    for applicant in applicants:
        try:
            subject = clean_name(applicant.subject)
            if subject in added or (not replace and subject in gallery):
                raise InputError(f"{subject!r} is enrolled already")
            until = parse_expiry(applicant.expires) if applicant.expires else expires
            reference = verifier.enroll(applicant.path)
            result = gallery.add(subject, reference, expires=until, keep_image=keep_image, replace=replace)
        except InputError as error:
            yield Refusal(applicant.path, applicant.subject, str(error))
        else:
            added.add(subject)
            yield result
