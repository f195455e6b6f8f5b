"""Preparing into a real S3 server."""

import signal

import pytest

import shardprep
from tests.commands import contents
from tests.write.jobs import MORE, NAMES, contents_at, ending, grow, ids_in

pytestmark = pytest.mark.slow


@pytest.fixture
def job(job, bucket):
    job.out = bucket
    return job


def test_a_killed_job_does_not_open_and_resumes_to_the_bytes_of_a_disk(job, clean):
    job.order("hold", "3.txt")
    process = job.start()
    job.worker_at("3.txt")
    process.send_signal(signal.SIGKILL)
    ending(process, -signal.SIGKILL)
    assert [name for name in contents_at(job.out) if name.endswith(".tar")] == ["shard-000000.tar"]
    with pytest.raises(shardprep.DatasetError, match="unfinished"):
        shardprep.info(job.out)
    job.release()
    job.run()
    assert (job.encoded(), contents_at(job.out)) == (NAMES[2:], clean)
    assert job.run().shards_built == 0


def test_an_overwrite_that_fails_never_opens_as_a_blend_of_two_datasets(job, clean_doubled):
    job.run(shard_size=1000)
    with pytest.raises(shardprep.JobError, match="--copies was 1"):
        job.run(copies=2)
    job.order("bug", "4.txt")
    with pytest.raises(shardprep.JobError, match="a mistake"):
        job.run(copies=2, overwrite=True)
    with pytest.raises(shardprep.DatasetError, match="unfinished"):
        shardprep.info(job.out)
    job.release()
    job.run(copies=2, overwrite=True)
    assert (job.encoded(), contents_at(job.out)) == (NAMES[4:], clean_doubled)


def test_parts_overwrite_merge_and_append_in_a_bucket(job, clean):
    job.run(shard_size=1000, copies=2)
    for part in ("1/2", "0/2"):
        job.run(part=part, overwrite=True)
    shardprep.merge(job.out)
    assert contents_at(job.out) == clean
    grow(job)
    job.run(append=True)
    assert ids_in(job.out) == NAMES + MORE
    shardprep.verify(job.out)


def test_a_faulty_network_changes_no_byte(job, clean, s3, proxy):
    proxy.configure(drop_every=7, fail_every=11)
    job.run(storage_options=s3.options(proxy.endpoint))
    assert proxy.counts()[2] > 0
    assert contents_at(job.out) == clean


def test_a_prefix_with_other_files_is_refused_and_kept(job, s3):
    s3.upload(job.source, job.out)
    with pytest.raises(shardprep.JobError, match="did not write"):
        job.run(overwrite=True)
    assert contents_at(job.out) == contents(job.source)
