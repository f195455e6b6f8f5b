"""Locks on the file systems of clusters."""

import errno
import fcntl
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest.mock import Mock

import numpy as np
import pytest

import shardprep
from shardprep.codecs.shared import Spool
from shardprep.storage import DiskCache, LocalFolder
from tests.commands import contents


@pytest.fixture
def _no_flock(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(errno.ENOSYS, "not implemented")))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """As two hosts see NFS: only regular files that are open for writing keep each other out."""

    def flock(descriptor, kind, real=fcntl.flock):
        writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDWR
        if writable and stat.S_ISREG(os.fstat(descriptor).st_mode):
            real(descriptor, kind)

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr("shardprep.storage.local._LOCK_TIMEOUT", 0)
    return LocalFolder(str(tmp_path / "out"))


def test_a_second_host_is_refused_and_removes_nothing(job, folder):
    with folder.lock(), folder.create("unfinished"):
        before = folder.names(".work")
        with pytest.raises(shardprep.JobError, match="another process is writing"):
            job.run()
        assert folder.names(".work") == before


def test_the_lock_lasts_until_the_last_part_leaves_and_then_no_file_is_left(folder):
    with folder.lock(shared=True):
        with folder.lock(shared=True):
            pass
        with pytest.raises(shardprep.JobError, match="another process"), folder.lock():
            pass
    assert folder.names() == []


def test_a_lock_on_a_file_that_was_just_removed_is_taken_again(folder, monkeypatch):
    def late(descriptor, kind, real=fcntl.flock):
        monkeypatch.setattr(fcntl, "flock", real)
        folder.remove(".work/shardprep.lock")
        real(descriptor, kind)

    monkeypatch.setattr("shardprep.storage.local._LOCK_TIMEOUT", 60)
    monkeypatch.setattr(fcntl, "flock", late)
    with folder.lock() as descriptor:
        assert os.fstat(descriptor).st_nlink == 1


def test_a_read_only_dataset_still_reruns(finished, monkeypatch):
    monkeypatch.setattr(os, "makedirs", Mock())
    monkeypatch.setattr(os, "mkdir", Mock(side_effect=OSError(errno.EROFS, "read-only")))
    assert finished.run().samples == 6


@pytest.mark.usefixtures("_no_flock")
@pytest.mark.processes
def test_without_flock_a_job_gives_the_same_files(job, clean):
    job.run()
    assert contents(job.out) == clean
    assert not (job.out / ".work").exists()


@pytest.mark.usefixtures("_no_flock")
def test_without_flock_each_worker_decodes_once_into_its_own_spool(tmp_path):
    both = Barrier(2, timeout=60)

    def work(first):
        def decode():
            both.wait()
            return np.arange(first, first + 4), 7

        spool, once = Spool(str(tmp_path)), Mock(side_effect=decode)
        rows = [spool.use("a", once, 4, lambda *_, n=n: (n, n + 1))[0].item() for n in range(4)]
        return rows, once.call_count

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, [0, 10])) == [([0, 1, 2, 3], 1), ([10, 11, 12, 13], 1)]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == 0


@pytest.mark.usefixtures("_no_flock")
def test_without_flock_the_cache_says_so_and_reading_goes_on(tmp_path):
    with pytest.warns(UserWarning, match="a file system that has flock"):
        data = DiskCache(tmp_path, 10**7).read("ab", 3, 0, 3, lambda start, stop: b"abc")
    assert bytes(data) == b"abc"
