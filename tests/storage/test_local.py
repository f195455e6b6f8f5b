import errno
import os

import pytest

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage import LocalFolder, open_folder


@pytest.fixture
def folder(tmp_path):
    return LocalFolder(str(tmp_path), "out")


def test_a_file_appears_only_once_it_is_whole(folder):
    with folder.create("index/a") as sink:
        sink.write(b"abc")
        assert not folder.has("index/a")
    assert folder.read("index/a") == b"abc"


@pytest.mark.parametrize(
    ("number", "cure"),
    [(errno.ENOSPC, "Make room"), (errno.EACCES, "permissions"), (errno.EIO, "the disk")],
)
def test_a_failed_write_keeps_the_old_file_and_names_the_cure(folder, monkeypatch, number, cure):
    def fail(descriptor):
        raise OSError(number, os.strerror(number))

    folder.write("a", b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StorageError, match=rf"(?s)^out/a: .*{cure}"):
        folder.write("a", b"new")
    assert folder.read("a") == b"old"
    assert folder.names(".work") == []


def test_a_ranged_read_is_short_only_at_the_end_even_after_truncation(folder):
    folder.write("a", b"0123456789")
    file = folder.open("a")
    assert [file.read(2, 3), file.read(8, 5), file.read(20, 5)] == [b"234", b"89", b""]
    os.truncate(folder.address("a"), 4)
    assert file.read(2, 5) == b"23"


def test_what_is_absent_has_no_size_and_no_names_and_cannot_be_opened(folder):
    assert folder.size("a") is None
    assert folder.names("a") == []
    with pytest.raises(MissingFileError, match="out/a does not exist"):
        folder.open("a")


def test_a_folder_stays_put_when_the_process_changes_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = open_folder("out")
    monkeypatch.chdir("/")
    folder.write("a", b"abc")
    assert open_folder(f"file://{tmp_path}/out").read("a") == b"abc"
