"""pytest's side of the stand-in: the option `--simulate`, and the fixture `stand_in`."""

from importlib.util import find_spec

import pytest

import stand_in as package
from stand_in import device, rules

# A test with one of these in its name needs what only a real GPU has: Triton, TensorRT-RTX's run time, or autocast.
_NEEDS_HARDWARE = ("torch-compiled", "tensorrt-rtx", "mixed_precision")


def pytest_addoption(parser):
    parser.addoption("--simulate", action="store_true", help="run the GPU tests, and no others, on a stand-in GPU")
    parser.addoption("--capability", type=int, default=90, choices=device.SHARED_BYTES, help="of the stand-in GPU")


def pytest_configure(config):
    if config.option.simulate:
        if not find_spec("cupy"):
            raise pytest.UsageError("--simulate needs CuPy: install the `test` and `torch` extras")
        package.install(config.option.capability)


def _can_run(item):
    """The other tests expect a machine without a GPU, and those that count need the stand-in."""
    if not item.config.option.simulate:
        return "stand_in" not in getattr(item, "fixturenames", ())
    return item.get_closest_marker("gpu") and not any(word in item.name for word in _NEEDS_HARDWARE)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not _can_run(item)])
    items[:] = filter(_can_run, items)


@pytest.fixture(autouse=True)
def _cudas_rules_are_kept(request):
    """Fails the test that broke a rule, even in work that nothing waited for or in a destructor."""
    yield
    if request.config.option.simulate:
        from stand_in import streams

        try:
            streams.drain_all()
        finally:
            broken = rules.take_violations()
        assert not broken, f"the stand-in GPU refused: {'; '.join(broken)}"


@pytest.fixture
def stand_in():
    """The stand-in's `Counters`. A test that takes it is marked `gpu`, and runs only with `--simulate`."""
    from stand_in.counters import Counters

    return Counters()
