"""Lists for the LMFD-PAD paper's tests, from its four datasets as their owners deliver them.

The layouts follow public descriptions. The datasets need signed agreements, and have not been run here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from edgefr.core.errors import InputError
from edgefr.tools.evaluate.pad_lists import (
    Presentation,
    check_apart,
    check_both_classes,
    is_video,
    media_files,
    write_presentations,
)
from edgefr.tools.evaluate.tables import read_text
from edgefr_export.pad.faces import split

Entry = tuple[Path, str, str]  # a video, its species (empty for bona fide) and its subject


def _videos(root: Path, pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
    for path in filter(is_video, media_files(root)):
        if match := re.search(f"(?:^|/){pattern}$", path.absolute().with_suffix("").as_posix()):
            yield path, match


def _oulu(root: Path) -> Iterator[Entry]:
    """Phone_Session_User_File.avi. File 1 is bona fide, 2 and 3 are prints, 4 and 5 replays."""
    for path, match in _videos(root, r"[1-6]_[1-3]_(\d\d)_([1-5])"):
        yield path, ("", "print", "print", "replay", "replay")[int(match[2]) - 1], match[1]


def _casia(root: Path) -> Iterator[Entry]:
    """{train,test}_release/SUBJECT/{1..8,HR_1..HR_4}.avi. Each half numbers its own subjects from 1."""
    for path, match in _videos(root, r"(train|test)_release/(\d+)/(?:HR_([1-4])|([1-8]))"):
        kind = int(match[3]) - 1 if match[3] else (int(match[4]) - 1) // 2
        yield path, ("", "warped print", "cut print", "replay")[kind], f"{match[1]}{match[2]}"


def _replay(root: Path) -> Iterator[Entry]:
    """{train,devel,test}/real/client001_… and …/attack/{fixed,hand}/attack_{print,mobile,highdef}_client001_…"""
    pattern = r"(?:train|devel|test)/(?:real/|attack/(?:fixed|hand)/attack_(print|mobile|highdef)_)client(\d+)_[^/]*"
    for path, match in _videos(root, pattern):
        yield path, {None: "", "print": "print"}.get(match[1], "replay"), match[2]


def _msu(root: Path) -> Iterator[Entry]:
    """scene01/real/real_client001_… and scene01/attack/attack_client001_…_{printed_photo,ipad_video,iphone_video}_…"""
    for path, match in _videos(root, r"(real|attack)_client(\d+)_([^/]*)"):
        yield path, "" if match[1] == "real" else "print" if "printed" in match[3] else "replay", match[2]


READERS: dict[str, Callable[[Path], Iterator[Entry]]] = {"oulu": _oulu, "casia": _casia, "replay": _replay, "msu": _msu}
CROSS_TESTS = {"oci_m": "msu", "omi_c": "casia", "ocm_i": "replay", "icm_o": "oulu"}


def _dataset(name: str, root: Path) -> list[Presentation]:
    entries = READERS[name](root)
    items = [Presentation(path, bool(kind), kind, f"{name}-{who}", str(path), str(path)) for path, kind, who in entries]
    check_both_classes(items, f"--{name} {root} (expected: {READERS[name].__doc__})")
    return items


def _oulu_protocols(root: Path, items: list[Presentation]) -> Iterator[tuple[str, list[list[Presentation]]]]:
    """Protocols/Protocol_N/{Train,Dev,Test}.txt, with lines such as `+1,1_1_01_1`. Protocols 3 and 4 have six folds."""
    by_name = {item.path.stem: item for item in items}

    def listed(path: Path) -> Iterator[Presentation]:
        for number, line in enumerate(read_text(path).splitlines(), 1):
            label, _, name = (part.strip() for part in line.partition(","))
            if not label:
                continue
            if name not in by_name or by_name[name].attack != label.startswith("-"):
                raise InputError(f"{path} line {number}: no video under {root} has this name and label")
            yield by_name[name]

    for protocol in range(1, 5):
        folder = next(root.rglob(f"Protocol_{protocol}"), root / "Protocols" / f"Protocol_{protocol}")
        for fold in [""] if protocol < 3 else [f"_{fold}" for fold in range(1, 7)]:
            yield (
                f"oulu_{protocol}{fold}",
                [list(listed(folder / f"{part}{fold}.txt")) for part in ("Train", "Dev", "Test")],
            )


def write_protocols(roots: Mapping[str, Path], output: Path) -> list[Path]:
    if "oulu" not in roots or 1 < len(roots) < 4:
        raise InputError("expected --oulu alone, or with all of --casia, --replay and --msu")
    datasets = {name: _dataset(name, root) for name, root in roots.items()}
    protocols = dict(_oulu_protocols(roots["oulu"], datasets["oulu"]))
    for title, unseen in CROSS_TESTS.items() if len(roots) == 4 else ():
        # The threshold comes from a tenth of each training set's subjects, never from the unseen set.
        halves = [split(items, 0.1, 0) for name, items in datasets.items() if name != unseen]
        protocols[title] = [*([item for half in halves for item in half[side]] for side in (0, 1)), datasets[unseen]]
    for title, (train, dev, test) in protocols.items():
        check_apart(train, dev)
        check_apart(train + dev, test)
        (output / title).mkdir(parents=True, exist_ok=True)
        for part, items in (("train", train), ("dev", dev), ("test", test)):
            write_presentations(output / title / f"{part}.csv", items)
    return [output / title for title in protocols]
