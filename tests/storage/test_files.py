import random
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage import (
    RemoteOptions,
    base_name,
    is_url,
    join_path,
    list_objects,
    local_copy,
    open_file,
    open_folder,
    parent_path,
    read_range,
    stat_file,
    use_options,
)

DATA = random.Random(0).randbytes(6_000_000)
# Names on both sides of the slash, in the order of characters.
NAMES = [
    "a b",
    "a-b/c",
    "a-b/d/e",
    "a-b.x",
    "a.jpg",
    "a/x",
    "a/y.z",
    "a/y/1",
    "a/y/2",
    "a0",
    "é%41",
]


@pytest.fixture
def files(tmp_path):
    for name in NAMES:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(name)
    return tmp_path / "in"


@pytest.fixture(params=["path", "file", "s3", "memory"])
def root(request, files):
    if request.param == "s3":
        url = request.getfixturevalue("bucket")
        request.getfixturevalue("s3").upload(files, url)
    elif request.param == "memory":
        fsspec.filesystem("memory").put(str(files), url := f"memory://{uuid.uuid4().hex}", True)
    else:
        url = str(files) if request.param == "path" else files.as_uri()
    with use_options(None):
        yield url
    if request.param == "memory":
        fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture
def large(s3, bucket, proxy, tmp_path):
    (tmp_path / "large.bin").write_bytes(DATA)
    s3.upload(tmp_path, bucket)
    with use_options(RemoteOptions(s3.options(proxy.endpoint), retries=1)):
        yield f"{bucket}/large.bin"


def test_every_kind_of_place_stats_and_reads_alike(root):
    assert all(stat_file(join_path(root, name)).size == len(name.encode()) for name in NAMES)
    assert all(read_range(join_path(root, name)) == name.encode() for name in NAMES)
    path = join_path(root, "a/y.z")
    assert [read_range(path, 2), read_range(path, 1, 3), read_range(path, 9, 12)] == [
        *(b"y.z", b"/y", b"")
    ]
    assert all(stat_file(each).is_folder for each in (root, parent_path(path), root + "/"))
    assert stat_file(join_path(root, "a/n")) is None


@pytest.mark.parametrize("root", ["s3", "memory"], indirect=True)
def test_every_kind_of_url_lists_alike(root):
    listed = dict(list_objects(root))
    assert list(listed) == sorted(NAMES)
    assert listed == {name: stat_file(join_path(root, name)) for name in NAMES}
    assert [name for name, _ in list_objects(join_path(root, "a/y/"))] == ["1", "2"]
    assert list(list_objects(join_path(root, "none"))) == []


@pytest.mark.parametrize("page", [1, 2, 3, 5])
def test_the_order_holds_wherever_the_pages_end(s3, bucket, files, monkeypatch, page):
    s3.upload(files, bucket)
    monkeypatch.setattr("shardprep.storage.listing.PAGE", page)
    with use_options(None):
        assert [name for name, _ in list_objects(bucket)] == sorted(NAMES)
        assert [name for name, _ in list_objects(f"{bucket}/a")] == ["x", "y.z", "y/1", "y/2"]
    assert open_folder(bucket).names() == sorted({name.split("/")[0] for name in NAMES})
    assert open_folder(bucket).sizes("a/y") == {"1": 5, "2": 5}


def test_a_listing_asks_for_a_page_only_when_it_is_needed(large, s3, bucket, proxy, monkeypatch):
    name, prefix = bucket.removeprefix("s3://").split("/")
    for number in range(30):
        s3.client.put_object(Bucket=name, Key=f"{prefix}/many/{number:02}", Body=b"")
    monkeypatch.setattr("shardprep.storage.listing.PAGE", 11)
    listing = list_objects(f"{bucket}/many")
    assert (next(listing)[0], proxy.counts().requests) == ("00", 1)
    assert (len(list(listing)), proxy.counts().requests) == (29, 3)


def test_reading_ahead_grows_in_sequence_and_stays_small_at_random(large, proxy):
    with open_file(large) as file:
        assert b"".join(iter(lambda: file.read(1000), b"")) == DATA
        assert proxy.counts().requests <= 6
        proxy.reset()
        for start in random.Random(1).sample(range(len(DATA)), 20):
            file.seek(start)
            assert file.read(100) == DATA[start : start + 100]
        assert proxy.counts().body_bytes < 20 * 150_000
        assert (file.seek(-3, 2), file.read(), file.read()) == (len(DATA) - 3, DATA[-3:], b"")


def test_a_copy_is_downloaded_once(large, proxy, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        (copy,) = set(pool.map(local_copy, [large] * 4, [str(tmp_path / "scratch")] * 4))
    assert (Path(copy).read_bytes(), Path(copy).suffix) == (DATA, ".bin")
    assert proxy.counts().body_bytes == len(DATA)
    assert local_copy(copy, "unused") == copy


def test_a_fault_is_not_taken_for_absence(large, proxy):
    for reach in (read_range, open_file):
        with pytest.raises(MissingFileError):
            reach(large + "2")
    proxy.configure(drop_every=1)
    for reach in (stat_file, read_range, lambda url: list(list_objects(url))):
        with pytest.raises(StorageError, match="try 2 of 2"):
            reach(large)


@pytest.mark.parametrize(
    ("root", "path", "joined"),
    [
        ("s3://b/in", "./a/../c d.jpg", "s3://b/in/c d.jpg"),
        ("s3://b/in/", "../a", "s3://b/a"),
        ("s3://b", "a", "s3://b/a"),
        ("s3://b/in", ".//a", "s3://b/in//a"),
        ("s3://b/in", "/a", "/a"),
        ("in", "gs://c/a", "gs://c/a"),
        ("file:///in", "a", "/in/a"),
        (
            "https://u:p/w@h/in?token=a/b",
            "#1 50%.jpg",
            "https://u:p/w@h/in/%231%2050%25.jpg?token=a/b",
        ),
        ("simplecache::s3://b/in", "a", "simplecache::s3://b/in/a"),
        ("zip://in::s3://b/all.zip", "a", "zip://in/a::s3://b/all.zip"),
    ],
)
def test_paths_join_to_urls_as_they_do_to_folders(root, path, joined):
    assert join_path(root, path) == joined
    assert join_path(parent_path(joined), base_name(joined)) in (joined, "s3://b/in/a")


def test_only_a_scheme_at_the_start_makes_a_url():
    assert is_url("s3://b")
    assert not any(map(is_url, ["a", "file:///a", "./https://a", "saved/https://a"]))


def test_local_paths_do_not_import_fsspec(files):
    code = (
        "import sys; from shardprep.storage import *\n"
        f"for name in {NAMES!a}:\n"
        f"    path = join_path({str(files)!r}, name); stat_file(path); read_range(path)\n"
        "assert 'fsspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
