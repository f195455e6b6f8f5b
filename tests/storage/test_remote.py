import pickle
import uuid

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import shardprep
from shardprep.errors import MissingFileError
from shardprep.storage import open_folder
from tests.corpora import write_photos


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setattr("shardprep.storage.retry.PAUSES", (0, 0, 0))
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe(f"{url}/a", b"0123456789")
    yield url
    fsspec.filesystem("memory").rm(url, recursive=True)


def fail_reads(monkeypatch, faults):
    read = MemoryFileSystem.cat_file

    def flaky(*arguments, **options):
        if faults:
            raise faults.pop()
        return read(*arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", flaky)


def test_a_dataset_behind_a_url_reads_as_it_does_on_disk(tmp_path, url):
    names = write_photos(tmp_path / "photos", 5)
    out = tmp_path / "out"
    shardprep.prepare(shardprep.Naflex(), tmp_path / "photos", out, workers=1)
    fsspec.filesystem("memory").put(str(out), f"{url}/out", recursive=True)
    shardprep.verify(f"{url}/out")
    assert shardprep.info(f"{url}/out/") == shardprep.info(out)
    remote, local = pickle.loads(pickle.dumps(shardprep.open(f"{url}/out"))), shardprep.open(out)
    assert all(remote[name]["patches"].equal(local[name]["patches"]) for name in names)
    (batch,), (expected,) = shardprep.loader(remote), shardprep.loader(local)
    assert batch["patches"].equal(expected["patches"])


def test_a_url_behaves_like_a_folder(url):
    folder = open_folder(url)
    file = folder.open("a")
    assert [file.read(2, 3), file.read(8, 5), file.read(2, 0)] == [b"234", b"89", b""]
    assert (folder.size("a"), folder.size("b")) == (10, None)
    assert (folder.names(), folder.names("b")) == (["a"], [])
    with pytest.raises(MissingFileError, match=f"{url}/b does not exist"):
        folder.read("b")


def test_a_passing_fault_is_retried(url, monkeypatch):
    fail_reads(monkeypatch, [TimeoutError("slow")] * 3)
    assert open_folder(url).read("a") == b"0123456789"


@pytest.mark.parametrize("faults", [[RuntimeError("no")] * 4, [PermissionError("no")]])
def test_a_lasting_fault_names_the_file(url, monkeypatch, faults):
    fail_reads(monkeypatch, list(faults))
    with pytest.raises(shardprep.StorageError, match=f"{url}/a: no"):
        open_folder(url).read("a")


def test_an_unknown_protocol_is_explained():
    with pytest.raises(shardprep.StorageError, match="nonesuch://data cannot be opened"):
        shardprep.info("nonesuch://data")


def test_a_url_is_refused_as_the_output(tmp_path, url):
    with pytest.raises(shardprep.OptionError, match="is a URL"):
        shardprep.prepare(shardprep.Naflex(), tmp_path, url)
