"""Lists of photos for verification: pairs, and photos labelled by subject."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgefr.core.errors import InputError
from edgefr.core.files import PathLike
from edgefr.media.images import has_image_suffix
from edgefr.tools.evaluate.pad_lists import media_files, subject_key
from edgefr.tools.evaluate.tables import Row, read_table, read_text, word

FOLDS = 10
SAME = dict.fromkeys(("1", "true", "yes", "same", "genuine", "match", "mated"), True)
SAME |= dict.fromkeys(("0", "false", "no", "different", "impostor", "imposter", "nonmatch", "nonmated"), False)
_COLUMNS = {
    "first": ("a", "image_a", "path_a", "image1", "img1", "path1", "file1", "reference", "left"),
    "second": ("b", "image_b", "path_b", "image2", "img2", "path2", "file2", "probe", "right"),
    "same": ("label", "is_same", "genuine", "match", "kind"),
    "fold": (),
    "group": (),
}


@dataclass(frozen=True, slots=True)
class Pair:
    first: Path
    second: Path
    same: bool
    fold: str
    group: str = ""  # of people, whose rates are given apart


@dataclass(frozen=True, slots=True)
class Photo:
    path: Path
    subject: str


def read_pairs(source: PathLike, images: PathLike | None, labels: Mapping[str, bool] = SAME) -> list[Pair]:
    """LFW's `pairs.txt`, or a CSV list. Files are looked for under `images`, or else beside the list."""
    path = Path(source)
    folders = [Path(images)] if images else [path.parent, Path()]
    if not os.path.isdir(folders[0]):  # noqa: PTH112  (Path.is_dir raises on a long name)
        raise InputError(f"the folder of images {folders[0]} does not exist")
    if re.match(r"\s*\d{1,9}([ \t]+\d{1,9})?[ \t]*([\r\n]|$)", text := read_text(path)):
        lines = [(number, line.split()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
        return _lfw_pairs(path, lines, folders)
    pairs, counts = [], {False: 0, True: 0}
    for row in (rows := read_table(path, _COLUMNS, ("first", "second", "same"))):
        same = labels.get(word(row.cells["same"]).removesuffix(".0"))
        if same is None or row.cells["same"].startswith("-"):
            raise InputError(f"{row.where}: expected one of {', '.join(labels)}, got {row.cells['same']!r}")
        if bool(row.cells["fold"]) != bool(rows[0].cells["fold"]):
            raise InputError(f"{row.where}: expected a fold in every row or in none")
        # With no folds given, each class is dealt out in turn, so that a sorted list gives balanced ones.
        fold = row.cells["fold"] or str(counts[same] % FOLDS)
        pairs.append(Pair(row.file("first", folders), row.file("second", folders), same, fold, row.cells["group"]))
        counts[same] += 1
    return pairs


def _lfw_pairs(path: Path, lines: list[tuple[int, list[str]]], folders: Sequence[Path]) -> list[Pair]:
    """A header `folds pairs`, then `name i j` for one person and `name i other j` for two."""
    header, entries = [int(cell) for cell in lines[0][1]], lines[1:]
    folds, each = header if len(header) == 2 else (1, header[0])
    if len(entries) != 2 * folds * each or not entries:
        raise InputError(f"{path}: its first line announces {2 * folds * each} pairs, and it has {len(entries)}")
    pairs = []
    for index, (number, cells) in enumerate(entries):
        parts = [*cells[:2], cells[0], cells[2]] if len(cells) == 3 else cells
        if len(parts) != 4 or not all(part.isdecimal() and len(part) < 10 for part in parts[1::2]):
            raise InputError(f"{path} line {number}: expected `name i j` or `name i other j`")
        names = [f"{name}/{name}_{int(shot):04d}.jpg" for name, shot in (parts[:2], parts[2:])]
        first, second = (Row(f"{path} line {number}", {"": name}).file("", folders) for name in names)
        pairs.append(Pair(first, second, len(cells) == 3, str(index // (2 * each) if folds > 1 else index % FOLDS)))
    return pairs


def both_kinds(pairs: list[Pair], limit: int | None = None) -> list[Pair]:
    """The first `limit` / 2 genuine pairs and as many impostor pairs."""
    if limit is not None and limit < 2:
        raise InputError(f"expected a limit of 2 pairs or more, got {limit}")
    kinds = [[pair for pair in pairs if pair.same == same][: limit and limit // 2] for same in (True, False)]
    if not all(kinds):
        raise InputError(
            f"the list has only {'genuine' if kinds[0] else 'other than genuine'} pairs: both kinds are needed"
        )
    return kinds[0] + kinds[1]


def by_subject(photos: Iterable[Photo]) -> list[list[Path]]:
    groups: dict[str, list[Path]] = {}
    for photo in photos:
        groups.setdefault(photo.subject, []).append(photo.path)
    return list(groups.values())


def read_photos(source: PathLike) -> list[Photo]:
    """A folder for each subject; one folder of `SUBJECT_anything` files; or a CSV list of `image_path,subject`."""
    path = Path(source)
    if path.is_dir():
        photos = []
        for file in filter(has_image_suffix, media_files(path)):
            parts = file.relative_to(path).parts
            if len(parts) == 1 and "_" not in file.stem:
                raise InputError(f"{file}: expected it in its subject's folder, or to be named SUBJECT_anything")
            photos.append(Photo(file, parts[0] if len(parts) > 1 else file.stem.rpartition("_")[0]))
        return photos
    columns = {"image_path": ("path", "file", "image", "filename"), "subject": ("identity", "person", "subject_id")}
    found: dict[Path, Photo] = {}
    for row in read_table(path, columns, ("image_path", "subject")):
        photo = Photo(row.file("image_path", (path.parent, Path())), subject_key(row.cells["subject"]))
        if not photo.subject or found.setdefault(photo.path, photo) != photo:
            raise InputError(f"{row.where}: expected one subject for each photo")
    return list(found.values())
