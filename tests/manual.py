"""A reader of the manual, who types its commands. The faces are toys, and the toy pack is the standard one."""

import argparse
import contextlib
import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import pytest

import toys
from edgefr.cli import common
from edgefr.cli.main import main
from edgefr.media.images import encode_image
from edgefr.models import manifest
from edgefr.service.app import Server
from edgefr.tools.evaluate.pad_lists import FOLDER_LIST
from edgefr_export import cli as export
from streams import eventually

ROOT = Path(__file__).parents[1]
# What no test machine has. These commands are only parsed, and have tests of their own on stand-ins.
CANNOT_RUN = {
    "a GPU": r"^edgefr build",
    "a Jetson's camera": r" csi\b",
    "a download": r"pull auraface",
    "the authors' checkpoints": r"CHECKPOINT|--pad lmfd ",
    "datasets that need a signed agreement": r"pad-lists|oulu_1",
}
_NEEDS_TRAIN_EXTRA = re.compile(r"^edgefr-export|--tsne|--pad site-pad")
_ONE_STEP = "--epochs 1 --samples 4 --batch 4 --workers 0 --amp fp32"
# Options that are typed after the manual's own, so that a command takes seconds and needs no download.
SHORTENED = {
    "doctor": "--pack embedded",  # it looks for a real face
    "quantize": "--embedder edge-embedder --only embedder",  # the toy networks have no layer that it takes
    "serve": "--port 0",
    "record": "--seconds 0.3",
    "train-detector": _ONE_STEP,
    "train-embedder": f"{_ONE_STEP} --no-pretrained",
    "train-pad": _ONE_STEP,
    "fine-tune-pad": f"{_ONE_STEP} --from lmfd-edge",
}
_SMALL_PAD_NETWORK = "--preset lmfd-edge --no-pretrained --backbone test_resnet"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(block):
    """Each command of edgefr's or for curl, with the exit status that its comment promises."""
    for line in block.replace("\\\n", "").splitlines():
        text, _, comment = line.partition(" #")
        for part in map(str.strip, text.split("&&")):
            if part.startswith(("edgefr", "echo", "curl")):
                yield part, 1 if "exits with 1" in comment else 0


def write_files(folder, toy_pack):
    """What the reader is taken to have: `folder/home`, and the built-in models in `folder/builtin`."""
    builtin = shutil.copytree(manifest.BUILTIN, folder / "builtin", ignore=shutil.ignore_patterns("standard"))
    shutil.copytree(toy_pack, builtin / "standard")
    for seed, teacher in enumerate(("sface", "espressif-mbf")):
        toys.write_model(builtin / teacher, "embedder", toys.embedder(seed))
    home = folder / "home"

    def save(name, picture):
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_image(picture, "JPEG"))
        return path

    for name, person, seed in (("passport.jpg", 1, 1), ("selfie.jpg", 1, 2), ("stranger.jpg", 2, 1)):
        save(name, toys.frame(person, seed=seed))
    for person, shot in itertools.product(range(89), (1, 2)):
        if shot == 1 or person < 4:
            path = save(f"photos/p{person}/p{person}_{shot:04d}.jpg", toys.frame(person, seed=shot))
            if person < 4:
                save(f"lfw/p{person}/{path.name}", toys.frame(person, seed=shot))
    for person, shot in itertools.product(range(6), (1, 2)):
        save(f"PHOTOS/p{person}/{shot}.jpg", toys.frame(person, seed=shot))
    (home / "pairs.txt").write_text("2 1\np0 1 2\np0 1 p1 1\np2 1 2\np2 1 p3 1\n")
    rows = ["image_path,label,subject"]
    for label, count in (("bonafide", 189), ("attack", 8)):
        # A little redder than the webcam's frames, which a threshold that is set on it then passes.
        first = save(f"clips/{label}/0.jpg", cv2.add(toys.frame(attack=label == "attack"), (0, 0, 4, 0)))
        for number in range(1, count):
            os.link(first, first.with_name(f"{number}.jpg"))
        rows += [f"{label}/{number}.jpg,{label},v{number % 8}" for number in range(count)]
    (home / "clips" / FOLDER_LIST).write_text("\n".join(rows))
    for person, kind in itertools.product(range(20, 26), ("london", "portraits", "lfw/images")):
        save(f"{kind}/p{person}_1.jpg", toys.frame(person))
    (home / "panoramas").mkdir()
    cv2.imwrite(str(home / "panoramas" / "room.hdr"), np.random.default_rng(0).random((32, 64, 3), np.float32))
    for name, people in (("test", (1, 2, 3)), ("dev", (4, 5)), ("train", (6, 7, 8, 9)), ("nuaa", (10, 11))):
        rows = ["image_path,label,subject"]
        for person, label in itertools.product(people, ("bonafide", "attack")):
            save(f"frames/{label}{person}.jpg", toys.frame(person, label == "attack"))
            rows.append(f"frames/{label}{person}.jpg,{label},p{person}")
        (home / f"{name}.csv").write_text("\n".join(rows))
    (home / "gate.toml").write_text(blocks(ROOT / "docs" / "settings.md", "toml")[0])
    (home / "w600k_r50.onnx").write_bytes(toys.embedder(seed=5))
    return folder


def toy_travellers():
    for person in (1, 2):
        yield "A toy", ((picture, index / 30) for index, picture in enumerate(toys.frames(person=person)))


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


class Reader(contextlib.ExitStack):
    """Works in a copy of the files, with a webcam. A service that it starts runs until `close`."""

    def __init__(self, files, folder, cli):
        super().__init__()
        self.url, self._cli = None, cli
        patch = self._patch = self.enter_context(pytest.MonkeyPatch.context())
        patch.chdir(shutil.copytree(files / "home", folder / "home", copy_function=os.link))
        patch.setattr(manifest, "BUILTIN", files / "builtin")
        for name, person in (("HOLDER", 1), ("STRANGER", 2)):
            patch.setattr(f"edgefr.tools.demo.{name}", toys.frame(person))
        patch.setattr("edgefr.tools.demo.travellers", toy_travellers)
        capture = cv2.VideoCapture
        patch.setattr(cv2, "VideoCapture", lambda source, *more: Webcam() if source == 0 else capture(source, *more))
        if find_spec("timm"):
            patch.setattr("edgefr_export.detector.task._VALIDATION_SCENES", 4)
        run = Server.run
        patch.setattr(Server, "run", lambda server, sockets: self._serve_in_background(run, server, sockets[0].dup()))
        self.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))

    def type(self, block):
        """Runs a block's commands, and returns what each printed."""
        return [self._run(line, status) for line, status in commands(block)]

    def _run(self, line, expected):
        if not line.startswith("edgefr"):
            line = line.replace("http://127.0.0.1:8000", self.url or "")
            return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout
        name, *words = shlex.split(line)
        with self._patch.context() as patch:
            without_torch = _NEEDS_TRAIN_EXTRA.search(line) and not find_spec("timm")
            if without_torch or any(re.search(pattern, line) for pattern in CANNOT_RUN.values()):
                patch.setattr(export, "find_spec", lambda name: name)
                patch.setattr(common.Parser, "parse_args", _parse_and_stop)
            words += SHORTENED.get(words[0], "").split()
            if words[0] == "train-pad" and "--from" not in words:
                words += _SMALL_PAD_NETWORK.split()
            status, out, err = self._cli(*words, program=main if name == "edgefr" else export.main)
        assert status == expected, f"{line}: {out}{err}"
        return out

    def _serve_in_background(self, run, server, socket):
        (thread := threading.Thread(target=run, args=(server, [socket]))).start()
        self.callback(socket.close)
        self.callback(thread.join)
        self.callback(setattr, server, "should_exit", True)
        eventually(lambda: server.started)
        self.url = f"http://127.0.0.1:{socket.getsockname()[1]}"


def _parse_and_stop(parser, argv):
    argparse.ArgumentParser.parse_args(parser, argv)
    parser.exit(0)
