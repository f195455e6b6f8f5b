"""A scheduler's SIGTERM ends a job as it ends any process, and leaves no temporary folder."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from shardprep.write.signals import unwind_on_termination
from tests.commands import contents
from tests.write.jobs import ending, is_running, wait_until


def start_held(job, temporary, *options):
    temporary.mkdir()
    job.order("hold", *(path.name for path in job.source.iterdir()))
    own = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    process = job.start(*options, env={**own, "TMPDIR": str(temporary)})
    return process, job.worker_at(wait_until(job.encoded)[0])


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGHUP)]
)
def test_an_estimate_leaves_nothing(job, tmp_path, send, number):
    process, worker = start_held(job, tmp_path / "tmp", "--dry-run")
    assert os.listdir(tmp_path / "tmp")
    send(process.pid, number)
    assert ending(process, -number) == ""
    assert (os.listdir(tmp_path / "tmp"), is_running(worker)) == ([], False)


def test_a_job_on_a_disk_leaves_no_work_and_resumes(job, clean, tmp_path):
    process, _ = start_held(job, tmp_path / "tmp")
    os.killpg(process.pid, signal.SIGTERM)
    ending(process, -signal.SIGTERM)
    assert not (job.out / ".work").exists()
    job.release()
    job.run()
    assert contents(job.out) == clean


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["local", "ray"])
def test_a_job_for_a_bucket_leaves_nothing(job, bucket, tmp_path, engine):
    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    job.out = bucket
    process, _ = start_held(job, tmp_path / "tmp", "--engine", engine)
    words = []
    for member in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            words += member.cmdline()
    rays = [word.partition("=")[2] for word in words if word.startswith("--temp_dir=")]
    assert os.listdir(tmp_path / "tmp")
    assert bool(rays) == (engine == "ray")
    process.terminate()
    ending(process, -signal.SIGTERM)
    assert os.listdir(tmp_path / "tmp") == []
    assert not any(map(os.path.exists, rays))


@pytest.mark.parametrize("own", [signal.default_int_handler, signal.SIG_IGN, signal.SIG_DFL])
def test_the_programs_own_handling_is_kept(own):
    def handler_inside():
        with unwind_on_termination():
            return signal.getsignal(signal.SIGTERM)

    before = signal.signal(signal.SIGTERM, own)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(handler_inside).result() is own
        assert (handler_inside() is own) == (own is not signal.SIG_DFL)
        assert signal.getsignal(signal.SIGTERM) is own
    finally:
        signal.signal(signal.SIGTERM, before)
