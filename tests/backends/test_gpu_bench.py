"""What `bench/gpu.sh` decides by itself: which targets are met, what the kit needs, and that no test is skipped."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


@pytest.fixture
def bench(monkeypatch):
    """Imports a module of bench/, which is in the checkout but is not installed."""
    monkeypatch.setattr(sys, "path", [*sys.path, str(TESTS.parent)])
    return lambda name: importlib.import_module(f"bench.{name}")


def test_each_row_is_held_against_its_own_target(bench):
    def row(work, ours, theirs):
        return bench("timing").Row(work, "ms", ours, ours, 1, "another", theirs, theirs)

    rows = [
        row("All bands of a pair, width 8", 1, 6),
        row("All bands of a pair, width 1", 1, 9.9),
        row("All bands of a pair, width 14", 1, 99),
        row("Frame, 640×480, Python, torch on a GPU", 0.7, 7),
        row("Frame, 640×480, Python, torch-compiled on a GPU", 0.5, 1),
        row("Frame, 640×480, Python, the embedded pack", 0.1, 1),
        row("Explain, IR-100, width 8, two crops, Python, torch on a GPU, beside the strongest alternative", 1, 99),
    ]
    results = [line.split(" | ")[-1].strip(" |") for line in bench("gpu_targets").table(rows).splitlines()[2:]]
    assert results == ["met", "missed", "missed", "met", "not measured", "not measured"]


def test_the_kit_follows_the_other_machines_markers(bench):
    pytest.importorskip("tomllib")  # from Python 3.11
    lines = ["plain", "old; python_version < '3.12'", "jetson; 'tegra' in platform_release", "more; extra == 'more'"]
    applying = bench("gpu_kit").applying
    assert [each.name for each in applying(lines, "3.12")] == ["plain"]
    assert [each.name for each in applying(lines, "3.10", ["more"])] == ["plain", "old", "more"]


SKIPPING = """
import pytest

@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["tensorrt", "tensorrt-rtx"])
def test_on_a_gpu(backend):
    pytest.skip("no models")

def test_on_the_cpu():
    pytest.skip("no browser")
"""


@pytest.mark.gpu
@pytest.mark.usefixtures("stand_in")
def test_a_skipped_gpu_test_fails_a_strict_run(tmp_path):
    (tmp_path / "test_one.py").write_text(SKIPPING)
    (tmp_path / "test_whole.py").write_text('import pytest\npytest.importorskip("absent")\n' + SKIPPING)
    (tmp_path / "test_other.py").write_text("import absent")
    options = ["-p", "strict_gpu", "--strict-gpu", "--continue-on-collection-errors", "-rfE"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])}
    command = [sys.executable, "-m", "stand_in", "pytest", *options]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "not tested: the tensorrt-rtx backend" in result.stdout
    assert "FAILED test_one.py::test_on_a_gpu[tensorrt]" in result.stdout and "ERROR test_whole.py" in result.stdout
    assert result.returncode == 1 and "1 failed, 2 skipped, 1 deselected" in result.stdout
