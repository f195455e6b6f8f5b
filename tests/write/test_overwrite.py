import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest

import shardprep
from shardprep.storage import LocalFolder, open_folder
from shardprep.storage.remote import RemoteFolder
from shardprep.write.tracker import ShardTracker
from tests.commands import contents
from tests.write.jobs import NAMES, ending


class PowerCut(BaseException):
    pass


def assert_old_dataset_stands(job, clean):
    shardprep.verify(job.out)
    assert clean.items() <= contents(job.out).items()
    assert len(list(job.out.rglob("*.tar*"))) == 3


def change_unseen(job):
    """Make the same job give other bytes, as a change to a module that it imports would."""
    for path in job.source.iterdir():
        status = path.stat()
        path.write_text(path.read_text().upper())
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut_swap(job, steps, monkeypatch):
    """Overwrite, but stop dead after some removals and renames. Returns whether it came to that."""
    left = iter(range(steps))

    def counting(step):
        def counted(folder, *arguments):
            swapping = (job.out / ".work/next/manifest.json").exists()
            if swapping and next(left, None) is None:
                raise PowerCut
            step(folder, *arguments)

        return counted

    with monkeypatch.context() as patch:
        patch.setattr(LocalFolder, "move", counting(LocalFolder.move))
        patch.setattr(LocalFolder, "remove", counting(LocalFolder.remove))
        try:
            job.run(copies=2, overwrite=True)
        except PowerCut:
            return True
    return False


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_overwrite_leaves_the_old_dataset_and_resumes(
    finished, clean, clean_doubled, number, status
):
    finished.order("hold", "3.txt")
    process = finished.start("--copies", 2, "--overwrite")
    finished.worker_at("3.txt")
    os.killpg(process.pid, number)
    ending(process, status)
    assert_old_dataset_stands(finished, clean)
    finished.release()
    finished.run(copies=2, overwrite=True)
    assert finished.encoded() == NAMES[2:]
    assert contents(finished.out) == clean_doubled
    assert not (finished.out / ".work").exists()


def test_a_failed_overwrite_leaves_the_old_dataset_and_is_not_forgotten(finished, clean):
    finished.order("deny", *NAMES)
    with pytest.raises(shardprep.JobError, match="no input gave a sample"):
        finished.run(copies=2, overwrite=True)
    assert_old_dataset_stands(finished, clean)
    assert "unfinished --overwrite" in finished.run().warnings[0]


@pytest.mark.parametrize("old_plan", ["kept", "lost"])
def test_a_swap_cut_short_at_any_step_is_completed_without_encoding(
    finished, clean, clean_doubled, monkeypatch, tmp_path, old_plan
):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # Hundreds would take seconds.
    if old_plan == "lost":
        (finished.out / "index/plan.idx").unlink()
    assert cut_swap(finished, 0, monkeypatch)
    assert_old_dataset_stands(finished, clean)
    staged = shutil.copytree(finished.out, tmp_path / "staged")
    for steps in itertools.count(1):
        finished.out = shutil.copytree(staged, tmp_path / f"out-{steps}")
        if not cut_swap(finished, steps, monkeypatch):
            break
        with pytest.raises(shardprep.DatasetError, match="unfinished"):
            shardprep.info(finished.out)
        finished.run(copies=2, overwrite=True)
        assert finished.encoded() == []
        assert contents(finished.out) == clean_doubled
        assert not (finished.out / ".work").exists()
    assert steps > 15


def test_a_signal_during_the_swap_waits_for_its_end(finished, clean_doubled, monkeypatch):
    remove = LocalFolder.remove

    def remove_and_signal(folder, name):
        remove(folder, name)
        if folder.address(name) == str(finished.out.resolve() / "manifest.json"):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(LocalFolder, "remove", remove_and_signal)
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            finished.run(copies=2, overwrite=True)
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert contents(finished.out) == clean_doubled


def test_overwrite_encodes_even_the_same_job_again(finished, clean):
    finished.run(overwrite=True)
    assert finished.encoded() == NAMES
    assert contents(finished.out) == clean


def test_overwrite_leaves_no_old_shard_even_if_the_indexes_are_lost(finished):
    shutil.rmtree(finished.out / "index")
    finished.run(limit=2, overwrite=True)
    assert [path.name for path in finished.out.glob("*.tar")] == ["shard-000000.tar"]


@pytest.mark.parametrize("part", [None, "0/1"])
def test_overwrite_keeps_no_shard_of_a_job_that_was_begun_without_it(job, part):
    job.order("bug", "4.txt")
    with pytest.raises(shardprep.JobError, match="a mistake"):
        job.run(part=part)
    job.release()
    change_unseen(job)
    job.run(part=part, overwrite=True)
    assert job.encoded() == NAMES
    assert not any(b"note" in path.read_bytes() for path in job.out.glob("*.tar"))


def shards_kept(job, monkeypatch, steps=1000, **settings):
    """The shards that count as done when encoding is to begin, which is where this run stops.

    It is None if the run needs more writes and removals than `steps`, after which it stops dead.
    """
    left, kept = iter(range(steps)), []

    def counting(step):
        def counted(folder, name):
            if next(left, None) is None:
                raise PowerCut
            return step(folder, name)

        return counted

    def build(run, folder, plan, table):
        kept.append(list(ShardTracker(folder, plan, plan.shards).shards))
        raise PowerCut

    with monkeypatch.context() as patch:
        patch.setattr(RemoteFolder, "create", counting(RemoteFolder.create))
        patch.setattr(RemoteFolder, "remove", counting(RemoteFolder.remove))
        patch.setattr("shardprep.write.job.build", build)
        with pytest.raises(PowerCut):
            job.run(**settings)
    return kept[0] if kept else None


@pytest.mark.parametrize(("part", "again"), [(None, True), (None, False), ("0/1", True)])
def test_an_overwrite_of_a_bucket_cut_short_at_any_step_keeps_no_old_shard(
    job, tmp_path, monkeypatch, part, again
):
    old = job.out
    job.run(part="0/1", overwrite=True)
    marker = (old / ".work/part-0-of-1.idx").read_bytes()
    shardprep.merge(old)
    (old / ".work").mkdir(exist_ok=True)
    (old / ".work/part-0-of-1.idx").write_bytes(marker)  # As a merge that was cut short leaves it.
    for steps in itertools.count():
        job.out = f"memory://{tmp_path.name}/{steps}"
        bucket = open_folder(job.out)
        for path in filter(Path.is_file, old.rglob("*")):
            bucket.write(path.relative_to(old).as_posix(), path.read_bytes())
        uncut = shards_kept(job, monkeypatch, steps, part=part, overwrite=True)
        if whole := bucket.has("manifest.json"):
            assert shardprep.verify(job.out) == []
        kept = shards_kept(job, monkeypatch, part=part, overwrite=again)
        assert kept == ([0, 1, 2] if whole and not again else []), steps
        if uncut is not None:
            break
    assert steps > 5
