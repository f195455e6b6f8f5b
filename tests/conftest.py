import os
from pathlib import Path

import pytest
from hypothesis import settings

from shardprep import kernels

EXTERNAL = Path(os.environ.get("SHARDPREP_TEST_FILES", Path(__file__).parents[2] / "shared"))
NO_EXTERNAL_FILES = "the external test files are absent; point SHARDPREP_TEST_FILES at them"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--forbid-skips",
        action="store_true",
        help="Fail any test that skips for another reason than absent external files.",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    forbidden = item.config.getoption("--forbid-skips") and report.skipped
    if forbidden and NO_EXTERNAL_FILES not in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def external():
    """Real public data and upstream code, which their licences keep out of this repository."""
    if not (EXTERNAL / "data").is_dir():
        pytest.skip(NO_EXTERNAL_FILES)
    return EXTERNAL


@pytest.fixture(params=["compiled", "fallback"])
def either_kernels(request, monkeypatch):
    """Runs a test with the C kernels, and again as on a machine without a compiler."""
    if request.param == "fallback":
        monkeypatch.setattr(kernels, "native", None)
    elif kernels.native is None:
        pytest.skip("the C kernels were not compiled")
