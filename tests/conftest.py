import functools
import gc
import inspect
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from scripts.servers.proxy import faulty_proxy
from shardprep import kernels
from shardprep.codecs.text.loading import load_tokenizer
from tests import processes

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


def pytest_configure():
    """No setting of the developer's may lead a test to a real cluster or bucket."""
    for name in [name for name in os.environ if name.startswith(("RAY_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        FSSPEC_CONFIG_DIR=os.devnull, RAY_USAGE_STATS_ENABLED="0", AWS_EC2_METADATA_DISABLED="true"
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports torch and transformers, whose objects need no search for garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_make_parametrize_id(val, argname):
    # Files such as gzip's hold the time, and xdist needs every worker to collect the same names.
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    forbidden = item.config.getoption("--forbid-skips") and report.skipped
    if forbidden and NO_EXTERNAL_FILES not in str(report.longrepr):
        report.outcome = "failed"
    return report


def _choose_processes(request):
    with processes.real(any(map(request.node.get_closest_marker, ("processes", "slow")))):
        yield


# One for each scope, so that a shared fixture is made alike whichever test asks for it first.
_session_processes = pytest.fixture(_choose_processes, scope="session", autouse=True)
_module_processes = pytest.fixture(_choose_processes, scope="module", autouse=True)
_test_processes = pytest.fixture(_choose_processes, autouse=True)


@pytest.fixture(scope="session", autouse=True)
def _survive_alarms():
    processes.fail_on_alarm()


@pytest.fixture(scope="session", autouse=True)
def _load_hub_tokenizers_once():
    """A load takes longer than most jobs that need it. Tokenizers in folders are read afresh."""
    loading, specs = inspect.getmodule(load_tokenizer), {}
    load = loading._load

    def remembering(files):
        if not files.on_hub:
            return load(files)
        if files.name not in specs:
            specs[files.name] = load(files)
        return specs[files.name]

    with mock.patch.object(loading, "_load", remembering):
        yield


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


@pytest.fixture(scope="session")
def _parse_service_models_once():
    """Each new S3 client would parse megabytes of botocore's JSON."""
    from botocore.loaders import JSONFileLoader

    load = staticmethod(functools.cache(JSONFileLoader().load_file))
    with mock.patch.object(JSONFileLoader, "load_file", load):
        yield


@pytest.fixture(scope="session")
def s3(request, tmp_path_factory, _parse_service_models_once):
    """An S3 server on the loopback interface."""
    from scripts.servers.s3 import s3_server  # boto3 is slow to import.

    folder = tmp_path_factory.mktemp("s3")
    with s3_server(folder) as server:
        if request.config.getoption("--forbid-skips") and server.kind != "seaweedfs":
            pytest.fail("CI tests against SeaweedFS; put `weed` on the PATH")
        yield server
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def bucket(s3, monkeypatch):
    """A new, empty S3 URL, which this process and its children reach with no options."""
    for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in s3.environment().items():
        monkeypatch.setenv(name, value)
    if s3fs := sys.modules.get("s3fs"):  # Its instances remember an earlier test's endpoint.
        s3fs.S3FileSystem.clear_instance_cache()
    return s3.new_bucket()


@pytest.fixture
def proxy(s3):
    """A proxy of `s3` that deals faults; reach it by `s3.options(proxy.endpoint)`."""
    with faulty_proxy(s3.port) as proxy:
        yield proxy
