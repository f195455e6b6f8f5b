import shutil

import pytest

from tests.commands import contents
from tests.write.jobs import Job


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    job.stop()


@pytest.fixture(scope="session")
def clean_job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("clean"))
    job.run()
    return job


@pytest.fixture(scope="session")
def clean(clean_job):
    """The files of a run that nothing disturbed."""
    return contents(clean_job.out)


@pytest.fixture(scope="session")
def clean_doubled(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("doubled"))
    job.run(copies=2)
    return contents(job.out)


@pytest.fixture
def finished(job, clean_job):
    """A job that has run. The copy keeps modification times, so it is the same job."""
    shutil.copytree(clean_job.source, job.source, dirs_exist_ok=True)
    shutil.copytree(clean_job.out, job.out)
    return job
