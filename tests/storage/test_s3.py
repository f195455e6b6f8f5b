import gc
import multiprocessing
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import shardprep
from shardprep.errors import MissingFileError, StorageError
from shardprep.storage import RemoteOptions, list_objects, open_folder, use_options
from tests.corpora import write_photos

DATA = random.Random(0).randbytes(1_000_000)


@pytest.fixture
def connect(s3, bucket, proxy, tmp_path):
    (tmp_path / "a b+é").write_bytes(b"")
    (tmp_path / "a").write_bytes(DATA)
    s3.upload(tmp_path, bucket)

    def connect(storage=None, **options):
        storage = s3.options(proxy.endpoint) | (storage or {})
        return open_folder(bucket, RemoteOptions(storage, **options))

    return connect


def test_each_call_is_one_request_for_no_more_than_it_needs(connect, proxy):
    folder = connect()
    assert [folder.read_range("a", n, n + 10) for n in (5, 70)] == [DATA[5:15], DATA[70:80]]
    assert (folder.read("a"), folder.size("a"), folder.size("b")) == (DATA, len(DATA), None)
    assert proxy.counts() == (5, len(DATA) + 20, 0)


def test_a_range_is_short_only_where_the_file_ends(connect):
    folder, end = connect(retries=0), len(DATA)
    for _ in range(2):  # The second round uses the first's signature.
        assert folder.read_range("a", end, end + 5) == b""
        assert folder.read_range("a", end - 2, end + 5) == DATA[-2:]
        assert folder.read_range("a b+é", 0, 5) == b""


def test_one_signature_serves_many_ranges_until_it_is_old(connect, monkeypatch):
    from botocore.auth import SigV4Auth

    folder, signed, sign = connect(), [], SigV4Auth.add_auth
    monkeypatch.setattr(SigV4Auth, "add_auth", lambda *given: signed.append(sign(*given)))
    assert all(folder.read_range("a", n, n + 9) == DATA[n : n + 9] for n in range(5))
    assert len(signed) == 1
    monkeypatch.setattr("shardprep.storage.s3.SIGNATURE_SECONDS", 0)
    folder = connect()
    assert all(folder.read_range("a", n, n + 9) == DATA[n : n + 9] for n in range(5))
    assert len(signed) == 6


def test_ranges_are_right_through_a_session_of_the_users_choice(connect):
    from aiobotocore.httpsession import AIOHTTPSession

    folder = connect({"config_kwargs": {"http_session_cls": AIOHTTPSession}})
    assert all(folder.read_range("a", n, n + 9) == DATA[n : n + 9] for n in range(3))


def test_extra_arguments_reach_only_the_operations_that_take_them(connect, s3, bucket):
    folder = connect({"s3_additional_kwargs": {"Metadata": {"owner": "vision"}}})
    folder.write("b", b"new")
    assert (folder.read("b"), folder.size("b"), "b" in folder.names()) == (b"new", 3, True)
    name, key = f"{bucket}/b".removeprefix("s3://").split("/", 1)
    assert list(s3.client.head_object(Bucket=name, Key=key)["Metadata"].values()) == ["vision"]


def test_changes_on_the_server_show_at_once(connect, s3, bucket, tmp_path):
    folder = connect()
    assert (folder.names(), folder.names("none"), folder.size("b")) == (["a", "a b+é"], [], None)
    assert folder.read_range("a", 0, 3) == DATA[:3]
    (tmp_path / "b").write_bytes(b"new")
    s3.upload(tmp_path, bucket)
    name, key = f"{bucket}/a".removeprefix("s3://").split("/", 1)
    s3.client.delete_object(Bucket=name, Key=key)
    assert (folder.size("b"), folder.names()) == (3, ["a b+é", "b"])
    with pytest.raises(MissingFileError, match=f"{bucket}/a does not exist"):
        folder.read_range("a", 0, 3)


def test_many_threads_read_right_through_every_passing_fault(connect, proxy):
    folder = connect(timeout=1.0, retries=12)
    proxy.configure(drop_every=7, truncate_every=11, fail_every=13, stall_every=97)
    starts = random.Random(1).sample(range(len(DATA)), 200)
    with ThreadPoolExecutor(32) as pool:
        pieces = list(pool.map(lambda n: folder.read_range("a", n, n + 50_000), starts))
    assert pieces == [DATA[n : n + 50_000] for n in starts]
    assert proxy.counts().faults > 50


def test_32_requests_are_in_flight_at_once_and_cancelling_ends_them(connect, proxy):
    folder, cancelled = connect(timeout=3600), threading.Event()
    proxy.configure(stall_every=1)
    with ThreadPoolExecutor(32) as pool:
        reads = [pool.submit(folder.read_range, "a", 0, 9, cancelled) for _ in range(32)]
        stalled = wait_until(lambda: proxy.counts().faults == 32)
        cancelled.set()
    assert stalled
    assert {str(read.exception()) for read in reads} == {
        f"reading {folder.label('a')} was cancelled."
    }
    proxy.reset()
    assert folder.read_range("a", 0, 9) == DATA[:9]


def test_cancelling_ends_a_pause(connect, proxy, monkeypatch):
    cancelled = threading.Event()

    def endless_pause(failures):
        threading.Timer(0.05, cancelled.set).start()
        return 3600

    monkeypatch.setattr("shardprep.storage.retry.pause_after", endless_pause)
    proxy.configure(fail_every=1)
    with pytest.raises(StorageError, match="cancelled"):
        connect().read_range("a", 0, 9, cancelled)


@pytest.mark.parametrize("fault", ["fail_every", "truncate_every", "stall_every"])
@pytest.mark.parametrize("signed", [False, True])
def test_the_libraries_add_no_retries_to_ours(connect, proxy, fault, signed):
    folder = connect(timeout=0.4 if fault == "stall_every" else 60, retries=2)
    folder.read_range("a" if signed else "a b+é", 0, 9)
    proxy.reset()
    proxy.configure(**{fault: 1}, refusal=(500, "InternalError"))
    with pytest.raises(StorageError, match=r"(?s)/a: .*try 3 of 3"):
        folder.read_range("a", 0, 9)
    assert proxy.counts().requests == 3


@pytest.mark.parametrize(
    ("refusal", "tries", "advice"),
    [
        ((400, "InvalidArgument"), 1, "the storage options"),
        ((400, "AuthorizationHeaderMalformed"), 1, "the storage options"),
        ((411, "MissingContentLength"), 1, "the storage options"),
        ((501, "NotImplemented"), 1, "the storage options"),
        ((400, "RequestTimeout"), 2, "try 2 of 2.*the network"),
        ((400, "IncompleteBody"), 2, "try 2 of 2.*the network"),
        ((409, "OperationAborted"), 2, "try 2 of 2"),
        ((503, "SlowDown"), 4, "try 4 of 4.*fewer workers"),
        ((429, "TooManyRequests"), 4, "try 4 of 4.*fewer workers"),
        ((400, "KMS.ThrottlingException"), 4, "try 4 of 4.*fewer workers"),
    ],
)
def test_a_refusal_gets_the_tries_and_the_advice_of_its_kind(
    connect, proxy, refusal, tries, advice
):
    folder = connect(retries=1)
    for ask in (folder.read, folder.names, lambda name: folder.write(name, b"new")):
        proxy.reset()
        proxy.configure(fail_every=1, refusal=refusal)
        with pytest.raises(StorageError, match=advice) as raised:
            ask("a")
        assert proxy.counts().requests == tries
        assert ("network" in str(raised.value)) == (tries == 2)


@pytest.mark.parametrize(("status", "tries"), [(501, 1), (500, 2), (503, 4), (429, 4)])
def test_a_reused_signature_and_a_reply_without_a_body_are_judged_alike(
    connect, proxy, status, tries
):
    folder = connect(retries=1)
    folder.read_range("a", 0, 9)
    for ask in (folder.size, lambda name: folder.read_range(name, 0, 9)):
        proxy.reset()
        proxy.configure(fail_every=1, refusal=(status, "Any"))
        with pytest.raises(StorageError):
            ask("a")
        assert proxy.counts().requests == tries


def test_a_store_that_refuses_checksums_is_told_apart(connect, proxy):
    proxy.configure(fail_every=1, refusal=(501, "NotImplemented"), match="PUT ")
    with pytest.raises(StorageError, match="AWS_REQUEST_CHECKSUM_CALCULATION=when_required"):
        connect().write("b", b"new")


@pytest.mark.slow
def test_a_first_write_and_its_rerun_delete_nothing(s3, bucket, proxy, tmp_path):
    write_photos(tmp_path, 3)
    proxy.configure(fail_every=1, refusal=(403, "AccessDenied"), match="DELETE ")
    options = {"workers": 1, "storage_options": s3.options(proxy.endpoint)}
    for _ in range(2):
        shardprep.prepare(shardprep.Naflex(max_patches=4), tmp_path, bucket, **options)
    assert (shardprep.info(bucket)["samples"], proxy.counts().faults) == (3, 0)
    with pytest.raises(StorageError, match="what they permit"):
        shardprep.prepare(shardprep.Naflex(), tmp_path, bucket, overwrite=True, **options)


@pytest.mark.usefixtures("bucket")
def test_a_directory_bucket_is_listed_whole_and_in_order(monkeypatch):
    names = ["z", "a/y/1", "b", "a.jpg", "c/d", "a/x", "0"]
    made = datetime(2024, 1, 1, tzinfo=UTC)

    async def answer(client, operation, path, **asked):
        assert operation == "list_objects_v2"
        prefix = asked["Prefix"]
        if "StartAfter" in asked or not prefix.endswith("/"):
            raise NotImplementedError("directory buckets do not take this")
        start = int(asked.get("ContinuationToken", 0))
        stop = start + asked["MaxKeys"]
        page = [f"in/{name}" for name in names[start:stop]]
        nested = [key for key in page if "Delimiter" in asked and key.count("/") > 1]
        return {
            "Contents": [
                {"Key": key, "Size": 1, "LastModified": made} for key in page if key not in nested
            ],
            "CommonPrefixes": [{"Prefix": key[: len("in/a/")]} for key in nested],
            "IsTruncated": stop < len(names),
            "NextContinuationToken": str(stop),
        }

    monkeypatch.setattr("shardprep.storage.s3.S3Client._call", answer)
    monkeypatch.setattr("shardprep.storage.listing.PAGE", 2)
    url = "s3://photos--use1-az4--x-s3/in"
    with use_options(None):
        assert [name for name, _ in list_objects(url)] == sorted(names)
    assert open_folder(url).names() == ["0", "a", "a.jpg", "b", "c", "z"]


def test_a_missing_file_and_wrong_credentials_are_not_retried(connect, proxy, s3):
    with pytest.raises(MissingFileError):
        connect().read_range("b", 0, 9)
    assert proxy.counts().requests == 1
    if s3.kind == "seaweedfs":  # moto takes any credentials.
        with pytest.raises(StorageError, match="the credentials"):
            connect({"secret": "wrong"}).read_range("a", 0, 9)
        assert proxy.counts().requests == 2


def test_missing_credentials_are_explained_at_once(connect, proxy, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("CONTAINER_CREDENTIALS_RELATIVE_URI", "CONTAINER_CREDENTIALS_FULL_URI"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    monkeypatch.delenv("AWS_WEB_IDENTITY_TOKEN_FILE", raising=False)
    monkeypatch.setattr("shardprep.storage.retry.pause_after", pytest.fail)
    folder = connect({"key": None, "secret": None})
    for ask in (folder.read, folder.size, folder.names):
        with pytest.raises(StorageError, match=r"AWS_ACCESS_KEY_ID.*anon=True"):
            ask("a")
    assert proxy.counts().requests == 0


@pytest.mark.usefixtures("connect")
def test_the_environment_is_enough_and_a_chained_url_works(bucket):
    for url in (bucket, f"simplecache::{bucket}"):
        assert open_folder(url).read_range("a", 3, 9) == DATA[3:9]


@pytest.mark.slow
def test_a_forked_child_and_a_pickled_copy_read_and_the_parent_goes_on(connect):
    folders = [connect(retries=0)]
    assert folders[0].read_range("a", 0, 9) == DATA[:9]

    def read():
        assert folders.pop().read_range("a", 9, 99) == DATA[9:99]
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    child.join()
    assert child.exitcode == 0
    for folder in (folders[0], pickle.loads(pickle.dumps(folders[0]))):
        assert folder.read_range("a", 5, 50) == DATA[5:50]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()
