"""Preparing into a real S3 server."""

import itertools
import signal
from pathlib import Path
from unittest.mock import Mock

import pytest

import shardprep
from shardprep.storage import open_folder
from shardprep.storage.remote import RemoteFolder
from tests.commands import contents
from tests.write.jobs import MORE, NAMES, contents_at, ending, grow, ids_in
from tests.write.test_overwrite import PowerCut, change_unseen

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


def cut_overwrite(job, steps, monkeypatch, **settings):
    """Overwrite, but stop dead after some writes and removals, or else when encoding begins.

    Returns whether it was the former.
    """
    left = iter(range(steps))

    def counting(step):
        def counted(folder, name):
            if next(left, None) is None:
                raise PowerCut
            return step(folder, name)

        return counted

    with monkeypatch.context() as patch:
        patch.setattr(RemoteFolder, "create", counting(RemoteFolder.create))
        patch.setattr(RemoteFolder, "remove", counting(RemoteFolder.remove))
        patch.setattr("shardprep.write.job.build", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises((PowerCut, KeyboardInterrupt)) as caught:
            job.run(overwrite=True, **settings)
    return caught.type is PowerCut


@pytest.mark.parametrize(("part", "again"), [(None, True), (None, False), ("0/1", True)])
def test_an_overwrite_cut_short_at_any_step_keeps_no_old_shard(
    job, s3, tmp_path, monkeypatch, part, again
):
    job.out = old = tmp_path / "old"
    job.run(part="0/1", overwrite=True, limit=2)
    receipt = (old / ".work/part-0-of-1.idx").read_bytes()
    shardprep.merge(old)
    (old / ".work").mkdir(exist_ok=True)
    (old / ".work/part-0-of-1.idx").write_bytes(receipt)  # As a merge that was cut short leaves it.
    change_unseen(job)
    for steps in itertools.count():
        job.out = s3.new_bucket()
        for path in filter(Path.is_file, old.rglob("*")):
            open_folder(job.out).write(path.relative_to(old).as_posix(), path.read_bytes())
        cut = cut_overwrite(job, steps, monkeypatch, part=part, limit=2)
        if open_folder(job.out).has("manifest.json"):
            assert shardprep.verify(job.out) == []
            if not again:
                continue
        job.run(part=part, overwrite=again, limit=2)
        assert (steps, job.encoded()) == (steps, NAMES[:2])
        assert shardprep.merge(job.out).samples == 2
        assert b"NOTE 1.TXT" in contents_at(job.out)["shard-000000.tar"]
        if not cut:
            break
    assert steps > 5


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
