import gzip
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripts.servers.s3 import BUCKET
from shardprep.errors import JobError, SourceError
from shardprep.sources.tables import read_lines, read_rows
from shardprep.storage.files import RemoteBytes
from shardprep.storage.prefetch import Fetch, Prefetcher


def test_a_table_in_a_bucket_has_the_rows_that_it_has_on_a_disk(s3, bucket, tmp_path):
    text = "name,size\n" + "".join(f"é{n},{n}\n" for n in range(20_000))
    (tmp_path / "plain").write_text(text, encoding="utf-16")
    (tmp_path / "packed").write_bytes(gzip.compress(text.encode()))
    s3.upload(tmp_path, f"{bucket}/tables")
    expected = list(read_rows(tmp_path / "plain", required=["name"]))
    for name in ("plain", "packed"):
        assert list(read_rows(f"{bucket}/tables/{name}", required=["name"])) == expected
    for name, reason in [("absent", "does not exist"), ("tables", "is a folder")]:
        with pytest.raises(SourceError, match=f"{name} {reason}"):
            list(read_lines(f"{bucket}/{name}"))


def test_a_message_does_not_show_a_signature(s3, bucket):
    place = {"Bucket": BUCKET, "Key": bucket.split("/", 3)[3] + "/rows.csv"}
    s3.client.put_object(**place, Body=b"name\n")
    url = s3.client.generate_presigned_url("get_object", place)
    with pytest.raises(SourceError, match=r"rows.csv\?\*\*\* has no rows") as caught:
        list(read_rows(url, required=["name"]))
    assert "Signature" not in str(caught.value)


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    path = tmp_path_factory.mktemp("remote") / "bytes"
    path.write_bytes(bytes(range(200)))
    return str(path)


@given(st.integers(1, 50), st.lists(st.tuples(st.integers(0, 220), st.integers(0, 80))))
def test_reading_ahead_never_changes_the_bytes(counting, ahead, reads):
    remote = RemoteBytes(counting, 200, ahead)
    for offset, count in reads:
        assert remote.read(offset, count) == bytes(range(200))[offset : offset + count]


def test_a_file_that_has_shrunk_fails_the_job(counting):
    with pytest.raises(JobError, match="changed"):
        RemoteBytes(counting, 300, 1).read(190, 20)


def test_fetches_overlap_and_an_error_comes_in_its_turn():
    together = threading.Barrier(3, timeout=30)

    def fetch(number):
        def run():
            if number < 3:
                together.wait()
            return 12 // (number - 2)

        return Fetch(number, 0, run)

    prefetcher = Prefetcher()
    prefetcher.expect(map(fetch, range(100)))
    assert prefetcher.result(1, pytest.fail) == -12
    with pytest.raises(ZeroDivisionError):
        prefetcher.result(2, pytest.fail)
    assert prefetcher.result("unexpected", lambda: 7) == 7
    assert [prefetcher.result(key, pytest.fail) for key in (3, 90)] == [12, 0]
