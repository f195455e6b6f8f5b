import os
import resource
import signal

import pytest

import shardprep
from tests.commands import contents
from tests.write.jobs import NAMES, ending, is_running, stamps, wait_until


def assert_resumes(job, clean, unfinished):
    with pytest.raises(shardprep.DatasetError, match="unfinished"):
        shardprep.open(job.out)
    job.release()
    job.run()
    assert job.encoded() == unfinished
    assert contents(job.out) == clean
    assert not (job.out / ".work").exists()


def test_ctrl_c_exits_130_leaves_no_worker_and_resumes(job, clean):
    job.order("hold", "1.txt", "5.txt")
    process = job.start(workers=2)
    workers = [job.worker_at("1.txt"), job.worker_at("5.txt")]
    os.killpg(process.pid, signal.SIGINT)
    assert ending(process, 130) == "Interrupted. Run the same command again to resume.\n"
    assert not any(map(is_running, workers))
    assert not (job.out / ".work").exists()
    assert_resumes(job, clean, ["0.txt", "1.txt", "4.txt", "5.txt"])


def test_a_killed_driver_leaves_no_worker_and_resumes(job, clean):
    job.order("hold", "3.txt")
    process = job.start()
    worker = job.worker_at("3.txt")
    process.kill()
    ending(process, -signal.SIGKILL)
    wait_until(lambda: not is_running(worker))
    leftovers = os.listdir(job.out / ".work")
    assert leftovers
    assert not any("tar" in name for name in leftovers)
    assert_resumes(job, clean, NAMES[2:])


def test_a_dead_worker_is_replaced_and_only_its_shard_is_redone(job, clean):
    job.order("hold", "3.txt")
    process = job.start()
    os.kill(job.worker_at("3.txt"), signal.SIGKILL)
    job.release()
    ending(process, 0)
    assert job.encoded() == sorted([*NAMES, "2.txt", "3.txt"])
    assert contents(job.out) == clean


@pytest.mark.processes
def test_inputs_that_kill_two_workers_are_named_and_the_job_resumes(job, clean):
    job.order("crash", "3.txt")
    with pytest.raises(shardprep.JobError, match=r"died \(signal 9.* on 3\.txt"):
        job.run()
    assert_resumes(job, clean, NAMES[2:])


def test_a_full_disk_is_explained_and_the_job_resumes(job, clean):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    # Python would leave bytecode files cut short at the limit.
    process = job.start(preexec_fn=limit, env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"})
    message = ending(process, 1)
    assert "shard-000002.tar" in message
    assert "Make room" in message
    assert_resumes(job, clean, NAMES[4:])


@pytest.mark.slow
def test_a_source_that_vanishes_and_returns_causes_no_rejection(job, clean, tmp_path):
    job.order("hold", "3.txt")
    process = job.start()
    job.worker_at("3.txt")
    job.source.rename(tmp_path / "away")
    job.release()
    assert "3.txt cannot be read" in ending(process, 1)
    (tmp_path / "away").rename(job.source)
    assert_resumes(job, clean, NAMES[2:])


def test_a_fault_in_the_recipe_is_not_taken_for_bad_data(job, clean):
    job.order("bug", "4.txt")
    with pytest.raises(shardprep.JobError, match=r"4\.txt: the recipe failed with ZeroDivision"):
        job.run()
    assert_resumes(job, clean, NAMES[4:])


def test_a_second_writer_is_refused_and_the_first_is_unharmed(job, clean, monkeypatch):
    monkeypatch.setattr("shardprep.storage.local._LOCK_TIMEOUT", 0)
    job.order("hold", "3.txt")
    process = job.start()
    job.worker_at("3.txt")
    for overwrite in (False, True):
        with pytest.raises(shardprep.JobError, match="another process is writing"):
            job.run(overwrite=overwrite)
    job.release()
    ending(process, 0)
    assert contents(job.out) == clean


@pytest.mark.processes
def test_a_worker_that_cannot_start_is_explained(job, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.executable", str(tmp_path / "no-python"))
    with pytest.raises(shardprep.JobError, match="worker 1 cannot start"):
        job.run()


def test_a_repeat_touches_nothing(finished):
    before = stamps(finished.out)
    summary = finished.run(workers=3)
    assert (summary.samples, summary.shards, summary.shards_built) == (6, 3, 0)
    assert stamps(finished.out) == before


@pytest.mark.parametrize(
    ("name", "damage", "redone"),
    [
        ("shard-000001.tar", os.unlink, NAMES[2:4]),
        ("shard-000001.tar", lambda path: os.truncate(path, 512), NAMES[2:4]),
        ("index/shard-000000.idx", lambda path: path.write_bytes(b"?"), NAMES[:2]),
        ("index/shards.idx", os.unlink, []),
        ("manifest.json", os.unlink, []),
        ("rejected.jsonl", os.unlink, []),
    ],
)
def test_a_lost_file_is_made_again(finished, clean, name, damage, redone):
    damage(finished.out / name)
    finished.run()
    assert finished.encoded() == redone
    assert contents(finished.out) == clean
