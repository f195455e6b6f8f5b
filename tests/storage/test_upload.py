import os
import random
import uuid
import zipfile

import fsspec
import pytest

from shardprep.errors import StorageError
from shardprep.storage import RemoteOptions, open_folder

LARGE = random.Random(0).randbytes(11 * 2**20)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("shardprep.storage.remote.PIECE", 5 * 2**20)  # The least that S3 takes.


@pytest.fixture(params=["s3", "memory", "folders"])
def folder(request, tmp_path):
    if request.param == "s3":
        yield open_folder(request.getfixturevalue("bucket"))
    elif request.param == "folders":
        yield open_folder(f"local://{tmp_path}/out")
    else:
        yield open_folder(url := f"memory://{uuid.uuid4().hex}")
        fsspec.filesystem("memory").rm(url, recursive=True)


@pytest.fixture
def unfinished(s3, bucket):
    name, prefix = bucket.removeprefix("s3://").split("/")
    return lambda: s3.client.list_multipart_uploads(Bucket=name, Prefix=prefix).get("Uploads", [])


def test_files_are_written_replaced_listed_and_removed(folder):
    assert (folder.names(), folder.sizes("deep")) == ([], {})
    for name, data in [("a", b"old"), ("a", b"newer"), ("deep/er/b", LARGE), ("deep/c", b"")]:
        folder.write(name, data)
    assert (folder.read("a"), folder.read("deep/er/b")) == (b"newer", LARGE)
    assert (folder.names(), folder.sizes()) == (["a", "deep"], {"a": 5})
    assert (folder.names("deep"), folder.sizes("deep")) == (["c", "er"], {"c": 0})
    for _ in range(2):
        folder.remove("a")
    assert folder.names() == ["deep"]


def test_a_block_that_raises_changes_nothing(folder, tmp_path, monkeypatch):
    folder.write("a", b"old")
    (tmp_path / "spool").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "spool"))
    with pytest.raises(KeyboardInterrupt), folder.create("a") as sink:  # noqa: PT012
        sink.write(LARGE)
        assert os.listdir(tmp_path / "spool") == []  # So a kill leaves nothing either.
        raise KeyboardInterrupt
    assert (folder.read("a"), folder.names()) == (b"old", ["a"])


def test_sizes_are_one_request_and_leave_out_the_folders_marker(s3, bucket, proxy):
    name, prefix = bucket.removeprefix("s3://").split("/")
    for key in ("in/", "in/a", "in/b", "empty/"):
        s3.client.put_object(Bucket=name, Key=f"{prefix}/{key}", Body=b"12" * (key[-1] != "/"))
    folder = open_folder(bucket, RemoteOptions(s3.options(proxy.endpoint)))
    assert (folder.sizes("in"), proxy.counts().requests) == ({"a": 2, "b": 2}, 1)
    assert (folder.names("in"), folder.names("empty")) == (["a", "b"], [])


def test_uploads_survive_passing_faults(s3, bucket, proxy, unfinished):
    folder = open_folder(bucket, RemoteOptions(s3.options(proxy.endpoint), retries=12))
    proxy.configure(truncate_every=4, drop_every=3, fail_every=5)
    for number in range(3):
        folder.write(f"large{number}", LARGE)
        folder.write(f"small{number}", b"small")
    assert proxy.counts().faults > 5
    direct = open_folder(bucket)
    assert all(direct.read(f"large{number}") == LARGE for number in range(3))
    assert (direct.read("small2"), unfinished()) == (b"small", [])


def test_a_failed_upload_leaves_neither_a_file_nor_pieces(s3, bucket, proxy, unfinished):
    folder = open_folder(bucket, RemoteOptions(s3.options(proxy.endpoint), retries=1))
    proxy.configure(drop_every=1, match="partNumber=2")
    with pytest.raises(StorageError, match=r"(?s)/a: .*try 2 of 2"):
        folder.write("a", LARGE)
    assert (folder.has("a"), unfinished()) == (False, [])


def test_writing_a_file_again_clears_what_a_killed_writer_left(s3, bucket, unfinished):
    name, prefix = bucket.removeprefix("s3://").split("/")
    for key in ("a", "another"):
        s3.client.create_multipart_upload(Bucket=name, Key=f"{prefix}/{key}")
    open_folder(bucket).write("a", LARGE)
    assert [upload["Key"] for upload in unfinished()] == [f"{prefix}/another"]


def test_storage_that_cannot_be_written_says_why(s3, bucket, proxy, tmp_path):
    zipfile.ZipFile(tmp_path / "all.zip", "w").close()
    for url in (f"{proxy.endpoint}/out", f"zip://out::{tmp_path}/all.zip"):
        with pytest.raises(StorageError, match=r"out/a.*can only be read"):
            open_folder(url).write("a", b"")
    assert proxy.counts().requests == 0
    if s3.kind == "seaweedfs":  # moto takes any credentials.
        with pytest.raises(StorageError, match="what they permit"):
            open_folder(bucket, RemoteOptions({"key": "a", "secret": "wrong"})).write("a", b"")


def test_a_missing_bucket_is_named(bucket, monkeypatch):
    async def refuse(*_):  # SeaweedFS would make the bucket.
        raise FileNotFoundError("The specified bucket does not exist")

    monkeypatch.setattr("shardprep.storage.s3.S3Client.put", refuse)
    with pytest.raises(StorageError, match=r"(?s)/a cannot be written.*make the bucket"):
        open_folder(bucket).write("a", b"")
