import pickle
import random
import subprocess
import sys
import threading
import uuid
import zipfile
from types import MappingProxyType

import fsspec
import pytest
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.memory import MemoryFileSystem

import shardprep
from shardprep.errors import MissingFileError
from shardprep.storage import RemoteOptions, open_folder, retry
from shardprep.storage.clients import BlockingClient
from tests.corpora import write_photos


@pytest.fixture
def url():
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


class ListingCache(AsyncFileSystem):
    """It answers from the listing of a file's folder, and forgets one path at a time, as adlfs."""

    protocol = "listingcache"
    sizes = None

    async def _ls(self, path, detail=True):
        if (path := path.rstrip("/")) not in self.dircache:
            self.dircache[path] = [
                {"name": f"{path}/{name}", "size": size, "type": "file" if size else "directory"}
                for name, size in self.sizes.items()
            ]
        return self.dircache[path]

    async def _info(self, path):
        for info in await self._ls(self._parent(path)):
            if info["name"] == path:
                return info
        raise FileNotFoundError(path)

    def invalidate_cache(self, path=None):
        self.dircache.pop(path, None) if path else self.dircache.clear()


@pytest.mark.parametrize("is_async", [True, False])
def test_another_writers_changes_show_through_a_listing_cache(monkeypatch, is_async):
    fsspec.register_implementation("listingcache", ListingCache, clobber=True)
    monkeypatch.setattr(ListingCache, "sizes", sizes := {"old": 1, "grown": 1})
    if not is_async:
        monkeypatch.setattr("shardprep.storage.connection.AsyncClient", blocking_client)
    folder = open_folder("listingcache://container/out")
    assert folder.names() == ["grown", "old"]
    sizes["new"] = 1
    assert folder.has("new")
    del sizes["old"]
    assert not folder.has("old")
    sizes["grown"] = 2
    assert folder.size("grown") == 2
    sizes["index"] = None  # As adlfs describes a folder.
    assert folder.has("index")


def blocking_client(files, root):
    return BlockingClient(files, root, ListingCache)


def test_a_passing_fault_is_retried(url, monkeypatch):
    fail_reads(monkeypatch, [TimeoutError("slow")] * 3)
    assert open_folder(url).read("a") == b"0123456789"


@pytest.mark.parametrize("faults", [[RuntimeError("no")] * 7, [PermissionError("no")]])
def test_a_lasting_fault_names_the_file(url, monkeypatch, faults):
    fail_reads(monkeypatch, list(faults))
    with pytest.raises(shardprep.StorageError, match=f"{url}/a: no"):
        open_folder(url).read("a")


def test_an_unknown_protocol_is_explained():
    with pytest.raises(shardprep.StorageError, match="nonesuch://data cannot be opened"):
        shardprep.info("nonesuch://data")


def test_a_disk_a_url_and_an_archive_give_the_same_ranges(tmp_path, url):
    (tmp_path / "a").write_bytes(b"0123456789")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(tmp_path / "a", "in/a")
    places = [tmp_path, url, f"zip://in::{tmp_path}/all.zip", f"asyncwrapper::{url}"]
    folders = [open_folder(place) for place in places]
    assert [folder.remote for folder in folders] == [False, True, True, True]
    cancelled = threading.Event()
    cancelled.set()
    for folder in folders:
        ranges = [folder.read_range("a", *span) for span in [(2, 5), (8, 20), (10, 12), (3, 3)]]
        assert ranges == [b"234", b"89", b"", b""]
        with pytest.raises(shardprep.StorageError, match="cancelled"):
            folder.read_range("a", 0, 1, cancelled)


def test_a_blocking_call_times_out_and_leaves_no_thread_once_it_returns(url, monkeypatch):
    release, threads = threading.Event(), []

    def stall(*arguments, **options):
        threads.append(threading.current_thread())
        release.wait()
        return b""

    monkeypatch.setattr(MemoryFileSystem, "cat_file", stall)
    with pytest.raises(shardprep.StorageError, match=r"no complete reply within 0\.05 s"):
        open_folder(url, RemoteOptions(timeout=0.05, retries=1)).read("a")
    release.set()
    for thread in threads:
        thread.join(30)
        assert not thread.is_alive()


def test_storage_that_ignores_a_range_is_not_misread(url, monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "cat_file", lambda *_, **__: b"0123456789")
    with pytest.raises(shardprep.StorageError, match="cannot read ranges"):
        open_folder(url).read_range("a", 2, 5)


def test_default_pauses_grow_to_tens_of_seconds_and_spare_the_users_generator(monkeypatch):
    monkeypatch.undo()
    state = random.getstate()
    pauses = [retry.pause_after(n + 1) for n in range(RemoteOptions().retries)]
    assert pauses[:5] == sorted(pauses[:5])
    assert 13 < sum(pauses) < 28
    assert retry.pause_after(1) != pauses[0]
    assert retry.pause_after(10_000) <= retry.LONGEST_PAUSE
    assert random.getstate() == state


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("timeout", value) for value in (0, float("nan"), float("inf"), "5", None, True)],
        *[("retries", value) for value in (-1, 1.5, True)],
        *[("storage_options", value) for value in ("key=hunter2", {1: "hunter2"})],
    ],
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(shardprep.OptionError, match=f"^{name} must") as caught:
        RemoteOptions(**{name: value})
    assert "hunter2" not in str(caught.value)


def test_options_pickle_and_show_no_secret():
    options = RemoteOptions(MappingProxyType({"secret": "hunter2"}))
    assert pickle.loads(pickle.dumps(options)) == options
    assert "hunter2" not in repr(options)


@pytest.mark.parametrize(
    ("given", "label"),
    [
        ("https://me:hunter2@host/data?token=hunter2", "https://***@host/data/a?***"),
        ("https://hunter2@host:8/data/?hunter2", "https://***@host:8/data/a?***"),
        ("sftp://me:hun@ter2@host/data", "sftp://***@host/data/a"),
        ("s3://key:hun/ter2@bucket", "s3://***@bucket/a"),
        ("simplecache::https://host/d?k=hunter2", "simplecache::https://host/d/a?***"),
        ("zip://in::ftp://me:hunter2@host/x.zip", "zip://in/a::ftp://***@host/x.zip"),
        ("abfs://container@account/data", "abfs://container@account/data/a"),
        ("http://host:80/data@v1", "http://host:80/data@v1/a"),
    ],
)
def test_a_label_shows_the_place_and_no_credentials(given, label):
    assert open_folder(given).label("a") == label


def test_storage_imports_no_fsspec_until_needed_and_names_the_missing_extra():
    script = (
        "import sys, shardprep.storage as storage\n"
        "assert 'fsspec' not in sys.modules\n"
        "sys.modules['s3fs'] = None\n"
        "options = storage.RemoteOptions({'endpoint_url': 'http://127.0.0.1:1', 'anon': True})\n"
        "storage.open_folder('s3://bucket', options).read('a')"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.stderr.endswith("pip install s3fs\n")
