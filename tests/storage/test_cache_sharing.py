import fcntl
import multiprocessing
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardprep.errors import StorageError
from shardprep.storage import DiskCache, RemoteOptions, open_folder
from shardprep.storage.cache import CHUNK, SUBFOLDER

FILES = {f"{n:x}": random.Random(n).randbytes(2 * CHUNK + 999 * n) for n in range(8)}
FORK = multiprocessing.get_context("fork")


def read_at_random(cache, seed, count):
    chance = random.Random(seed)
    for _ in range(count):
        key, data = chance.choice(list(FILES.items()))
        start, stop = sorted(chance.sample(range(len(data)), 2))
        got = cache.read(key, len(data), start, stop, lambda a, b, data=data: data[a:b])
        assert bytes(got) == data[start:stop]


def usage_between_writes(path):
    with open(path / SUBFOLDER / "usage") as counter:
        fcntl.flock(counter, fcntl.LOCK_EX)
        return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


@pytest.mark.slow
def test_processes_read_right_within_the_limit_while_others_are_killed(tmp_path):
    cache, chance = DiskCache(tmp_path, 7 * CHUNK), random.Random(0)
    read_at_random(cache, 0, 1)
    readers = [FORK.Process(target=read_at_random, args=(cache, n, 300)) for n in range(3)]
    for reader in readers:
        reader.start()
    for seed in range(20):
        victim = FORK.Process(target=read_at_random, args=(cache, seed, 10**6))
        victim.start()
        time.sleep(chance.uniform(0.01, 0.04))
        victim.kill()
        victim.join()
        assert victim.exitcode == -9
        assert usage_between_writes(tmp_path) <= cache.limit_bytes
    for reader in readers:
        reader.join()
    assert [reader.exitcode for reader in readers] == [0, 0, 0]


def test_a_fork_during_a_write_leaves_no_lock_held(tmp_path, monkeypatch):
    cache, writing, write = DiskCache(tmp_path, 50 * CHUNK), threading.Event(), os.pwrite

    def slow_write(*arguments):
        writing.set()
        time.sleep(0.05)
        return write(*arguments)

    monkeypatch.setattr(os, "pwrite", slow_write)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_at_random, cache, 0, 1)
        writing.wait()
        child = FORK.Process(target=read_at_random, args=(cache, 0, 3))
        child.start()
        child.join(30)
        child.kill()
    assert (child.exitcode, reading.result()) == (0, None)


def test_threads_download_each_chunk_once(s3, bucket, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr("shardprep.storage.cache._WAIT_FOR_TWIN", 60)
    data = FILES["7"]
    (tmp_path / "a").write_bytes(data)
    s3.upload(tmp_path, bucket)
    folder = open_folder(bucket, RemoteOptions(s3.options(proxy.endpoint)))
    cache = DiskCache(tmp_path / "cache", 50 * CHUNK)
    proxy.configure(delay=0.05)

    def read(start):
        span = (start, start + 40_000)
        return cache.read("7", len(data), *span, lambda a, b: folder.read_range("a", a, b))

    with ThreadPoolExecutor(32) as pool:
        assert b"".join(pool.map(read, range(0, len(data), 40_000))) == data
    assert proxy.counts().body_bytes == len(data)


def test_a_thread_fetches_for_itself_when_its_twin_fails(tmp_path):
    cache, fetching = DiskCache(tmp_path, 50 * CHUNK), threading.Event()

    def fail(start, stop):
        fetching.set()
        time.sleep(0.05)
        raise StorageError("no")

    with ThreadPoolExecutor(1) as pool:
        twin = pool.submit(cache.read, "a", 3, 0, 3, fail)
        fetching.wait()
        assert bytes(cache.read("a", 3, 0, 3, lambda start, stop: b"abc")) == b"abc"
    with pytest.raises(StorageError):
        twin.result()
