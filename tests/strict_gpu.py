"""The option `--strict-gpu`, for a machine that is meant to run the GPU tests: there, a skipped one is a failure.

Only the tests of backends that the machine lacks are left out, and the run's first lines name those.
"""

import functools

import pytest

from edgefr.backends.choose import BACKENDS, backend_problem


def pytest_addoption(parser):
    parser.addoption("--strict-gpu", action="store_true", help="fail a GPU test that is skipped")


@functools.cache
def _missing_backends():
    return {name: problem for name in BACKENDS["cuda"] if (problem := backend_problem("cuda", name))}


def pytest_sessionstart(session):
    if session.config.option.strict_gpu and len(_missing_backends()) == len(BACKENDS["cuda"]):
        raise pytest.UsageError(f"no GPU backend can run: {_missing_backends()['torch']}")


def pytest_report_header(config):
    if config.option.strict_gpu:
        return [f"not tested: the {name} backend, as {problem}" for name, problem in _missing_backends().items()]


def _needs_a_missing_backend(item):
    """A test names its backend in a parameter: alone, or in a tuple with the device."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    words = [word for value in parameters for word in (value if isinstance(value, tuple) else [value])]
    return item.get_closest_marker("gpu") and any(
        isinstance(word, str) and word in _missing_backends() for word in words
    )


def pytest_collection_modifyitems(config, items):
    if config.option.strict_gpu:
        config.hook.pytest_deselected(items=list(filter(_needs_a_missing_backend, items)))
        items[:] = [item for item in items if not _needs_a_missing_backend(item)]


def _fail(report):
    report.outcome, report.longrepr = "failed", f"a GPU test may not be skipped here. {report.longrepr[-1]}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if item.config.option.strict_gpu and report.skipped and item.get_closest_marker("gpu"):
        _fail(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A whole file can be skipped too. One without GPU tests may even need a package that the machine lacks."""
    report = yield
    if collector.config.option.strict_gpu and not report.passed and collector.path.is_file():
        if "mark.gpu" not in collector.path.read_text():
            report.outcome, report.longrepr = "skipped", (str(collector.path), 1, "it has no GPU tests")
        elif report.skipped:
            _fail(report)
    return report
