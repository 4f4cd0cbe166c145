"""Fills gpu-kit/ with what `bench/gpu.sh` needs on a machine with no network: wheels, models and frames."""

from __future__ import annotations

import argparse
import email
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import tomllib
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from edgefr.media.sources import read_frames
from edgefr.models.pack import load_pack
from edgefr.models.store import read_model

ROOT = Path(__file__).parents[1]
KIT = ROOT / "gpu-kit"
LIMIT = 64 * 2**20  # of the checkout and the kit together
EXTRAS = "edgefr[torch,train,test]"
# Too large to carry, and no GPU test or row needs them: the decoders of video and HEIC, a browser and OpenVINO.
LEFT_OUT = {"openvino", "av", "pillow-heif", "playwright"}
PLATFORMS = [f"manylinux{name}_x86_64" for name in ("_2_34", "_2_28", "_2_27", "_2_24", "_2_17", "2014")]


def applying(lines: Iterable[str], python: str, extras: Iterable[str] = ()) -> Iterator[Requirement]:
    """The requirements among `lines` that hold on the GPU machine."""
    machine = {"python_version": python, "python_full_version": f"{python}.0", "sys_platform": "linux"}
    machine |= {"platform_system": "Linux", "platform_machine": "x86_64", "platform_release": ""}
    for requirement in map(Requirement, lines):
        marker = requirement.marker
        if marker is None or any(marker.evaluate({**machine, "extra": extra}) for extra in ("", *extras)):
            yield requirement


def download(requirement: Requirement, python: str) -> list[str]:
    """Adds one wheel to the kit, and gives what it requires in turn."""
    before = set(KIT.glob("wheels/*"))
    target = ["--python-version", python, *(f"--platform={platform}" for platform in PLATFORMS)]
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", KIT / "wheels", *target]
    wanted = f"{requirement.name}{requirement.specifier}"
    subprocess.run([sys.executable, "-m", "pip", "download", *options, wanted], check=True)
    (wheel,) = set(KIT.glob("wheels/*")) - before
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        return email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])


def stage_wheels(installed: set[str], python: str) -> None:
    """Everything that pyproject.toml needs to build, run and test, directly or not, and that is not installed."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, settled = settings["project"], installed | LEFT_OUT
    direct = [*settings["build-system"]["requires"], *project["dependencies"], EXTRAS, "pytest-xdist"]
    waiting = list(applying(direct, python))
    while waiting:
        requirement = waiting.pop(0)
        name = canonicalize_name(requirement.name)
        if name == project["name"]:
            for extra in sorted(requirement.extras):
                waiting += applying(project["optional-dependencies"][extra], python)
        elif name not in settled:
            settled.add(name)
            waiting += applying(download(requirement, python), python, requirement.extras)


def stage_models(models: Path) -> None:
    (KIT / "models").mkdir()
    for model in load_pack(models=models).models:
        if (models / model.manifest.file).exists():  # the others are part of the package
            (KIT / "models" / model.manifest.file).write_bytes(read_model(model))


def stage_clips(clips: Path) -> None:
    """Each clip becomes a folder of frames under its own name, which edgefr reads with no video decoder."""
    (target := KIT / "data" / "clips").mkdir(parents=True)
    for photo in clips.glob("*_reference.jpg"):
        shutil.copyfile(photo, target / photo.name)
    for clip in clips.glob("*.avi"):
        (target / clip.name).mkdir()
        for index, (frame, _) in enumerate(read_frames(clip)):
            cv2.imwrite(str(target / clip.name / f"{index:03d}.jpg"), frame.data, [cv2.IMWRITE_JPEG_QUALITY, 95])


def travelling_bytes() -> int:
    """The size of the kit, and of the checkout's files that git does not ignore."""
    listed = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    files = [ROOT / name for name in os.fsdecode(listed).split("\0")] + list(KIT.rglob("*"))
    return sum(path.stat().st_size for path in files if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/gpu.sh stage", description=__doc__)
    shared, installed = os.environ.get("EDGEFR_SHARED", ROOT.parent / "shared"), ROOT / "bench" / "gpu-machine.txt"
    parser.add_argument("--shared", type=Path, default=shared, help="holds models/ and data/; default: %(default)s")
    parser.add_argument("--python", default="3.12", help="the GPU machine's version; default: %(default)s")
    parser.add_argument("--installed", type=Path, default=installed, help="its packages; default: %(default)s")
    args = parser.parse_args()
    models, clips = args.shared / "models", args.shared / "data" / "clips"
    if not (models.is_dir() and clips.is_dir()):
        parser.error(f"expected models/ and data/clips/ in {args.shared}: name their folder with --shared")
    shutil.rmtree(KIT, ignore_errors=True)
    KIT.mkdir()
    names = re.findall(r"^[\w.-]+", args.installed.read_text(), re.MULTILINE)
    stage_models(models)
    stage_clips(clips)
    stage_wheels(set(map(canonicalize_name, names)), args.python)
    size = travelling_bytes()
    print(f"{KIT} is staged: with the checkout it is {size / 2**20:.1f} MiB, of {LIMIT // 2**20} allowed")
    if size > LIMIT:
        sys.exit("that is too large to travel")


if __name__ == "__main__":
    main()
