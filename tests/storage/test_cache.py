import errno
import os
import pickle
import random
import shutil

import pytest

from shardprep.errors import OptionError
from shardprep.storage import DiskCache
from shardprep.storage.cache import CHUNK, SUBFOLDER

DATA = random.Random(0).randbytes(4 * CHUNK + 1000)
SIZE = len(DATA)


def fetched(cache, start=0, stop=SIZE, key="ab"):
    """Read a range, check it, and return the ranges that were fetched for it."""
    calls = []

    def fetch(start, stop):
        calls.append((start, stop))
        return DATA[start:stop]

    assert bytes(cache.read(key, SIZE, start, stop, fetch)) == DATA[start:stop]
    return calls


def usage(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


@pytest.fixture
def cache(tmp_path):
    return DiskCache(tmp_path, 15 * CHUNK)


def test_only_missing_chunks_are_fetched_and_neighbours_together(cache):
    assert fetched(cache, 2 * CHUNK + 5, 2 * CHUNK + 9) == [(2 * CHUNK, 3 * CHUNK)]
    assert fetched(cache, 7, SIZE + 50) == [(0, 2 * CHUNK), (3 * CHUNK, SIZE)]
    copy = pickle.loads(pickle.dumps(cache))
    for span in [(0, SIZE), (CHUNK - 1, CHUNK + 1), (5, 5), (SIZE, SIZE + 1)]:
        assert fetched(copy, *span) == []


@pytest.mark.parametrize("end", [0, 5, CHUNK + 7, 2 * CHUNK + 7, 3 * CHUNK + 7])
def test_a_short_fetch_is_returned_short_and_never_cached(cache, end):
    fetched(cache, 2 * CHUNK, 3 * CHUNK)
    data = cache.read("ab", SIZE, 9, SIZE, lambda start, stop: DATA[:end][start:stop])
    assert bytes(data) == DATA[9 : 3 * CHUNK if end // CHUNK == 2 else end]
    assert fetched(cache)[-1] == (3 * CHUNK, SIZE)


@pytest.mark.parametrize("length", [0, 100, CHUNK + 1])
def test_a_chunk_of_the_wrong_length_is_replaced(cache, tmp_path, length):
    fetched(cache)
    os.truncate(tmp_path / SUBFOLDER / "ab/1.chunk", length)
    assert [fetched(cache, CHUNK, CHUNK + 9), fetched(cache)] == [[(CHUNK, 2 * CHUNK)], []]


def test_forgotten_chunks_are_fetched_again_even_if_they_cannot_be_removed(cache, monkeypatch):
    fetched(cache)
    cache.forget("ab", CHUNK - 1, CHUNK + 1)
    cache.forget("cd", 0, 1)
    assert fetched(cache) == [(0, 2 * CHUNK)]
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", refusing(errno.EROFS))
        cache.forget("ab", 0, 1)
    assert fetched(cache) == [(0, CHUNK)]


def test_the_file_unread_for_longest_is_evicted(cache):
    for key in ("a", "b", "c", "a", "d"):
        fetched(cache, key=key)
    assert [bool(fetched(cache, key=key)) for key in "acdb"] == [False, False, False, True]


@pytest.mark.parametrize("limit", [1, CHUNK, CHUNK + 20_000, 3 * CHUNK])
def test_a_limit_smaller_than_one_file_holds(tmp_path, limit):
    cache = DiskCache(tmp_path, limit)
    for span in [(0, SIZE), (5, 9), (CHUNK, SIZE), (SIZE - 9, SIZE), (0, SIZE)]:
        fetched(cache, *span)
        assert usage(tmp_path) <= limit
    if limit <= CHUNK:
        assert fetched(cache, 5, 9) == [(5, 9)]


@pytest.mark.parametrize("damage", ["missing", "zeroed", "huge", "old", "all gone"])
def test_a_wrong_counter_heals(cache, tmp_path, damage):
    counter = tmp_path / SUBFOLDER / "usage"
    fetched(cache, 0, 1, "a")
    old = counter.read_bytes()
    for key in "abc":
        fetched(cache, key=key)
    if damage == "missing":
        counter.unlink()
    elif damage == "all gone":
        shutil.rmtree(tmp_path)
    elif damage == "old":  # As after a power cut, which no process survives.
        counter.write_bytes(old)
        cache = DiskCache(tmp_path, cache.limit_bytes)
    else:
        counter.write_bytes(bytes(16) if damage == "zeroed" else b"\x7f" * 99)
    for key in "def":
        fetched(cache, key=key)
        assert usage(tmp_path) <= cache.limit_bytes
    assert [fetched(cache, key=key) for key in "def"] == [[], [], []]


def test_eviction_removes_only_our_own_files(cache, tmp_path):
    fetched(cache)
    names = ["ab/0.chunk", f"{SUBFOLDER}/notes/0.chunk", f"{SUBFOLDER}/ab/notes", f"{SUBFOLDER}/ff"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    (tmp_path / SUBFOLDER / "ee").symlink_to(tmp_path / "ab")
    for key in "012345":
        fetched(cache, key=key)
    assert not (tmp_path / SUBFOLDER / "ab/0.chunk").exists()
    assert all((tmp_path / name).read_text() == "mine" for name in names)


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_refuses_warns_once_and_reading_goes_on(cache, monkeypatch, number):
    fetched(cache, 0, 1)
    monkeypatch.setattr(os, "pwrite", refusing(number))
    monkeypatch.setattr("shardprep.storage.cache.REST", 0)
    with pytest.warns(UserWarning, match=os.strerror(number)) as caught:
        assert [fetched(cache), fetched(cache)] == [[(CHUNK, SIZE)]] * 2
    assert sum(warning.category is UserWarning for warning in caught) == 1


def test_without_a_usable_folder_no_more_is_fetched_than_is_read(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file", 15 * CHUNK)
    with pytest.warns(UserWarning, match="file cannot be written"):
        fetched(cache)
    assert fetched(cache, 5, 9) == [(5, 9)]


def test_a_bad_limit_or_key_is_refused(cache, tmp_path):
    with pytest.raises(OptionError, match="limit"):
        DiskCache(tmp_path, 0)
    with pytest.raises(OptionError, match="hex digits"):
        cache.forget("../ab", 0, 1)


def refusing(number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    return refuse
