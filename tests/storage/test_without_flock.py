"""What a job copies into its scratch folder is right on a file system that has no locks."""

import errno
import fcntl
import gzip
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import h5py
import numpy as np
import pytest

import shardprep
from shardprep.storage import local_copy, open_file, use_options
from tests.commands import contents


@pytest.fixture
def take_flock_away(monkeypatch):
    flock = Mock(side_effect=OSError(errno.ENOSYS, "not implemented"))
    return lambda: monkeypatch.setattr(fcntl, "flock", flock) or flock


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def compare(s3, bucket, folder, tmp_path, take_flock_away):
    """Prepares from a disk with locks, then from both places without. Gives the samples' count."""

    def compare(job):
        s3.upload(folder, bucket)
        shardprep.prepare(*job(folder), tmp_path / "locked", workers=1)
        flock = take_flock_away()
        for root, out in [(folder, "disk"), (bucket, "bucket")]:
            flock.reset_mock()
            shardprep.prepare(*job(root), tmp_path / out, workers=1)
            assert contents(tmp_path / out) == contents(tmp_path / "locked")
        # The output's lock does not wait, so this is the lock of a copy.
        assert any(call.args[1] == fcntl.LOCK_EX for call in flock.call_args_list)
        return shardprep.info(tmp_path / "bucket")["samples"]

    return compare


def test_threads_that_download_at_once_each_get_the_whole_file(
    s3, bucket, folder, tmp_path, take_flock_away, monkeypatch
):
    (folder / "a.h5").write_bytes(data := random.Random(0).randbytes(300_000))
    s3.upload(folder, bucket)
    take_flock_away()
    together = threading.Barrier(3, timeout=60)
    monkeypatch.setattr(
        "shardprep.storage.files.open_file", lambda url: (together.wait(), open_file(url))[1]
    )

    def copy(_):
        return Path(local_copy(f"{bucket}/a.h5", str(tmp_path / "scratch"))).read_bytes()

    with use_options(None), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(copy, range(3))) == [data] * 3


def test_a_remote_hdf5_file_gives_the_same_dataset(compare, folder):
    with h5py.File(folder / "all.h5", "w") as file:
        file.update({f"utt{n}": np.full((5 + n, 8), n, np.float32) for n in range(4)})
    assert compare(lambda root: (shardprep.Speech(data=[f"{root}/all.h5,x,hdf5"]), None)) == 4


def test_a_remote_table_and_a_compressed_collection_give_the_same_triples(compare, folder):
    (folder / "ids.tsv").write_text("".join(f"{n}\t{n}\t{n + 1}\n" for n in range(9)))
    (folder / "queries.tsv").write_text("".join(f"{n}\twhat is {n}\n" for n in range(9)))
    passages = "".join(f"{n}\tthis passage is about {n}\n" for n in range(10))
    (folder / "collection.gz").write_bytes(gzip.compress(passages.encode()))

    def job(root):
        texts = {"queries": f"{root}/queries.tsv", "collection": f"{root}/collection.gz"}
        return shardprep.Triples(**texts), f"{root}/ids.tsv"

    assert compare(job) == 9
