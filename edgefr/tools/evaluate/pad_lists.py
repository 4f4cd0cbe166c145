"""Labelled presentations, from a CSV list or a folder. Evaluation and training read the same lists."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgefr.core.errors import InputError
from edgefr.core.files import PathLike, naturally_sorted
from edgefr.media.images import has_image_suffix, load_image
from edgefr.media.sources import VIDEO_SUFFIXES, sample_video
from edgefr.tools.evaluate.tables import Row, read_table, word, write_table

FRAMES_PER_VIDEO = 10
FOLDER_LIST = "clips.csv"  # a folder that has one is read through it
# Not 0 and 1, which public lists use both ways round.
LABELS = {
    "bonafide": False,
    "real": False,
    "live": False,
    "genuine": False,
    "attack": True,
    "spoof": True,
    "fake": True,
}
_COLUMNS = {
    "image_path": ("path", "file", "image", "filename", "video_path"),
    "label": ("class",),
    "species": ("attack_type", "pai"),
    "subject": ("subject_id", "person"),
    "video": ("video_id",),
    "group": (),
}


@dataclass(frozen=True, slots=True)
class Presentation:
    path: Path  # an image or a video
    attack: bool
    species: str  # empty for bona fide
    subject: str  # may be empty
    video: str
    where: str  # for messages
    group: str = ""  # of people, whose rates are given apart

    def frames(self) -> list[np.ndarray]:
        try:
            return sample_video(self.path, FRAMES_PER_VIDEO) if is_video(self.path) else [load_image(self.path)]
        except InputError as error:
            raise InputError(f"{self.where}: {error}") from error


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.name.startswith(".")


def media_files(folder: Path) -> list[Path]:
    """Every image and video under `folder`, in natural order, leaving out hidden folders."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link back would count its files again and again
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        found += [path for name in names if has_image_suffix(path := Path(parent, name)) or is_video(path)]
    if not found:
        raise InputError(f"{folder} is not a folder with images or videos")
    return naturally_sorted(found)


def video_of(path: Path) -> str:
    """A frame's video is its file name up to the last underscore."""
    return str(path if is_video(path) or "_" not in path.stem else path.with_name(path.stem.rpartition("_")[0] + "_"))


def read_presentations(source: PathLike, both_classes: bool = True) -> list[Presentation]:
    path = Path(source)
    if (path / FOLDER_LIST).is_file():
        path /= FOLDER_LIST
    if path.is_dir():
        items = [_from_folder(file, path) for file in media_files(path)]
    else:
        items = [_from_row(row, path.parent) for row in read_table(path, _COLUMNS, ("image_path", "label"))]
    labels: dict[Path, Presentation] = {}
    for item in items:
        if (first := labels.setdefault(item.path, item)).attack != item.attack:
            raise InputError(f"{item.where}: this file has the other label in {first.where}")
    if both_classes:
        check_both_classes(items, str(path))
    return items


def check_both_classes(items: Sequence[Presentation], name: str) -> None:
    if len({item.attack for item in items}) < 2:
        kind = f"only {'attacks' if items[0].attack else 'bona fide'}, from {items[0].where} on" if items else "nothing"
        raise InputError(f"{name} holds {kind}: both classes are needed")


def _from_row(row: Row, folder: Path) -> Presentation:
    attack = LABELS.get(word(row.cells["label"]))
    if attack is None:
        raise InputError(f"{row.where}: expected the label bonafide or attack, got {row.cells['label']!r}")
    path = row.file("image_path", (folder, Path()))
    species = (row.cells["species"].casefold() or "attack") if attack else ""
    video = row.cells["video"] or video_of(path)
    return Presentation(path, attack, species, row.cells["subject"], video, row.where, row.cells["group"])


def _from_folder(path: Path, root: Path) -> Presentation:
    """The label is a folder's name. A folder inside `attack` names the species."""
    folders = path.relative_to(root).parts[:-1]
    marked = [index for index, name in enumerate(folders) if word(name) in LABELS]
    if len(labels := {LABELS[word(folders[index])] for index in marked}) != 1:
        raise InputError(f"{path}: expected it under one folder named bonafide or attack")
    attack, inside = labels.pop(), folders[marked[-1] + 1 :]
    species = (inside[0].casefold() if inside else "attack") if attack else ""
    return Presentation(path, attack, species, "", video_of(path), str(path))


def subject_key(subject: str) -> str:
    """A spreadsheet turns 0004 into 4, and it is still the same person."""
    return (subject.lstrip("0") or "0") if subject.isdecimal() else subject.casefold()


def check_apart(first: Sequence[Presentation], second: Sequence[Presentation]) -> None:
    """Refuses a subject, a video or a file that is on both sides of a split."""

    def marks(item: Presentation) -> list[tuple[str, str]]:
        path = item.path.resolve()
        subject = [("subject", subject_key(item.subject))] if item.subject else []
        return [*subject, ("file", str(path)), ("video", str(path.parent / Path(item.video).name))]

    seen = {mark: item for item in reversed(first) for mark in marks(item)}
    for item in second:
        for mark in marks(item):
            if mark in seen:
                name = {"subject": item.subject, "file": item.path.name, "video": item.video}[mark[0]]
                raise InputError(
                    f"{item.where}: the {mark[0]} {name} is on both sides of the split: {seen[mark].where}"
                )


def write_presentations(path: Path, items: Sequence[Presentation]) -> None:
    """Files under the list's folder are named relative to it, so that the folder can move."""
    folder, rows = path.parent.absolute(), []
    for item in items:
        file = item.path.absolute()
        name = file.relative_to(folder).as_posix() if file.is_relative_to(folder) else str(file)
        video = "" if item.video == video_of(item.path) else item.video
        rows.append([name, "attack" if item.attack else "bonafide", item.species, item.subject, video, item.group])
    write_table(path, list(_COLUMNS), rows)
