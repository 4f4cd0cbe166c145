"""The manual's snippets and commands, on toy faces, with the toy pack standing in for the standard one."""

import argparse
import itertools
import os
import re
import shlex
import shutil
import time
from pathlib import Path

import cv2
import pytest

import toys
from edgefr.cli import common
from edgefr.cli.main import main
from edgefr.media.images import encode_image
from edgefr.models import manifest
from edgefr_export import cli as export

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a GPU, a download, hours, or a model that an `edgefr-export` command would have made. They have tests of
# their own, and here they are only parsed.
PARSED = re.compile(
    r"-export|build|doctor|serve|demo|auraface|csi|site-pad|oulu_1|pad lmfd |embedded|edge-|--tsne|int8"
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        yield from (part.strip() for part in line.partition(" #")[0].split("&&") if part.strip().startswith("edgefr"))


@pytest.fixture(scope="module")
def files(toy_pack, tmp_path_factory):
    """What the manual's reader is taken to have."""
    folder = tmp_path_factory.mktemp("manual")
    builtin = shutil.copytree(manifest.BUILTIN, folder / "builtin", ignore=shutil.ignore_patterns("standard"))
    shutil.copytree(toy_pack, builtin / "standard")

    def save(name, picture):
        (path := folder / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_image(picture, "JPEG"))
        return path

    for name, seed in (("passport.jpg", 1), ("selfie.jpg", 2)):
        save(name, toys.frame(seed=seed))
    for person, shot in itertools.product(range(89), (1, 2)):
        if shot == 1 or person < 4:
            path = save(f"photos/p{person}/p{person}_{shot:04d}.jpg", toys.frame(person, seed=shot))
            if person < 4:
                save(f"lfw/p{person}/{path.name}", toys.frame(person, seed=shot))
    (folder / "home" / "pairs.txt").write_text("2 1\np0 1 2\np0 1 p1 1\np2 1 2\np2 1 p3 1\n")
    for label, count in (("bonafide", 189), ("attack", 8)):
        first = save(f"clips/{label}/0.jpg", toys.frame(attack=label == "attack"))
        for number in range(1, count):
            os.link(first, first.with_name(f"{number}.jpg"))
    for name, numbers in (("test", range(4)), ("dev", range(4, 8))):
        rows = [f"clips/{label}/{number}.jpg,{label}\n" for label in ("bonafide", "attack") for number in numbers]
        (folder / "home" / f"{name}.csv").write_text("image_path,label\n" + "".join(rows))
    (folder / "home" / "gate.toml").write_text(blocks(ROOT / "docs" / "settings.md", "toml")[0])
    (folder / "home" / "w600k_r50.onnx").write_bytes(toys.embedder(seed=5))
    return folder


def parse_and_stop(parser, argv):
    argparse.ArgumentParser.parse_args(parser, argv)
    parser.exit(0)


class Webcam:
    pictures = toys.frames(20)

    def __init__(self):
        self._next = itertools.cycle(self.pictures).__next__

    def read(self):
        time.sleep(0.02)
        return True, self._next()

    def set(self, setting, value):
        return True

    def isOpened(self):
        return True

    def release(self):
        pass


@pytest.fixture
def home(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files / "home", tmp_path / "home", copy_function=os.link))
    monkeypatch.setattr(manifest, "BUILTIN", files / "builtin")
    for name, person in (("HOLDER", 1), ("STRANGER", 2)):
        monkeypatch.setattr(f"edgefr.tools.demo.{name}", toys.frame(person))
    capture = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda source, *more: Webcam() if source == 0 else capture(source, *more))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, home, cli, monkeypatch):
    monkeypatch.setattr(export, "find_spec", lambda name: name)  # parsing needs no torch
    for line in commands(page):
        name, *words = shlex.split(line)
        with monkeypatch.context() as patch:
            if PARSED.search(line):
                patch.setattr(common.Parser, "parse_args", parse_and_stop)
            status, _, err = cli(*words, program=main if name == "edgefr" else export.main)
        assert status == 0, f"{line}: {err}"
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
