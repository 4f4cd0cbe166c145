import json
import logging
import os
import sys
from pathlib import Path

import cv2
import pytest
from hypothesis import settings

import edgefr
import toys
from edgefr.backends.choose import gpu_problem
from edgefr.cli.main import main
from edgefr.models.manifest import load_model
from edgefr.models.store import find_file
from edgefr.tools.demo import HOLDER, simulated_camera
from faults import FaultyBackend

SHARED = Path(os.environ.get("EDGEFR_SHARED", Path(__file__).parents[2] / "shared")).absolute()

pytest_plugins = ["stand_in.plugin", "strict_gpu"]
# From the user's own cache, which the tests otherwise leave alone.
PULLED_BACKBONE = find_file(load_model("lmfd-dinov2").manifest.backbone, ())

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


class ModuleThatMayNeedOnnxruntime(pytest.Module):
    """A Jetson has no onnxruntime. There a file of tests that imports it is skipped, and the others run."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            if isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == "onnxruntime":
                pytest.skip("needs onnxruntime", allow_module_level=True)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return ModuleThatMayNeedOnnxruntime.from_parent(parent, path=module_path)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := gpu_problem()):
        pytest.skip(problem)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGEFR_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        for name in ("EDGEFR_MODELS", "EDGEFR_TOKEN", "EDGEFR_CAMERA", "EDGEFR_KEY_FILE", "CREDENTIALS_DIRECTORY"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _ordinary_floats():
    """A training command flushes denormals, for its whole process."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture(autouse=True)
def _ordinary_logging():
    """A command may set the logger's level, for its whole process."""
    yield
    logging.getLogger("edgefr").setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def toy_pack(tmp_path_factory):
    return toys.write_pack(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy(toy_pack):
    return edgefr.Verifier("cpu", pack=toy_pack)


@pytest.fixture(scope="session")
def faulty(toy_pack):
    """A verifier on the toy pack, and the backend through which its faults are injected."""
    backend = FaultyBackend()
    return edgefr.Verifier(pack=toy_pack, backend=backend), backend


@pytest.fixture(scope="session")
def embedded():
    return edgefr.Verifier("cpu", pack="embedded")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    if not (SHARED / "models").is_dir():
        pytest.skip("needs the real models: set EDGEFR_SHARED")
    folder = tmp_path_factory.mktemp("models")
    for path in [*(SHARED / "models").iterdir(), *filter(None, [PULLED_BACKBONE])]:
        (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture(scope="session")
def data():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the public data: set EDGEFR_SHARED")
    return SHARED / "data"


@pytest.fixture(scope="session")
def real(models):
    """The standard pack without its slow PAD model."""
    return edgefr.Verifier("cpu", models=models, pad="minifasnet")


@pytest.fixture(scope="session")
def backbone():
    if PULLED_BACKBONE is None:
        pytest.skip("needs the standard pack's backbone: run `edgefr models pull lmfd-dinov2`")


@pytest.fixture(scope="session")
def standard(models, backbone):
    return edgefr.Verifier("cpu", models=models)


@pytest.fixture(scope="session", params=["embedded", "real"])
def shipped(request):
    """Each pack that users get: the standard one where its models are, and without its slow PAD model."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def clip():
    """The demo's simulated camera, on the holder."""
    return list(simulated_camera(HOLDER))


@pytest.fixture
def cli(capfd):
    """Runs `edgefr`, and gives its status, its output (parsed, with --json) and its standard error."""

    def run(*words, program=main):
        try:
            status = program([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        out, err = capfd.readouterr()
        return status, json.loads(out) if "--json" in words and out else out, err

    return run


@pytest.fixture
def export_cli(cli):
    pytest.importorskip("timm")
    from edgefr_export.cli import main

    return lambda *words: cli(*words, program=main)


@pytest.fixture(scope="session")
def pad_list(tmp_path_factory):
    """Toy frames of six subjects: for each, a bona fide video and a printed one, of two frames."""
    folder, lines = tmp_path_factory.mktemp("pad"), ["image_path,label,species,subject"]
    for subject in range(1, 7):
        for label, species in (("bonafide", ""), ("attack", "print")):
            for seed in range(2):
                name = f"{label}{subject}_{seed}.jpg"
                cv2.imwrite(str(folder / name), toys.frame(subject, bool(species), seed))
                lines.append(f"{name},{label},{species},{subject:04d}")
    (folder / "frames.csv").write_text("\n".join(lines) + "\n")
    return folder / "frames.csv"


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Two toy photos of each of 24 people, a folder for each."""
    folder = tmp_path_factory.mktemp("photos")
    for person in range(24):
        (folder / f"p{person}").mkdir()
        for shot in (1, 2):
            cv2.imwrite(str(folder / f"p{person}" / f"p{person}_{shot:04d}.jpg"), toys.frame(person, seed=shot))
    return folder
