"""Training from a real S3 server, through a proxy that misbehaves."""

import gc
import itertools
import threading

import pytest

import shardprep
from shardprep.read.downloads import Downloader
from tests.batches import assert_same
from tests.recipes.examples import EXAMPLES
from tests.recipes.triples.plain import make_rows, write_rows


@pytest.fixture
def url(s3, bucket, out):
    s3.upload(out, bucket)
    return bucket


@pytest.fixture
def through(s3, proxy):
    return {"storage_options": s3.options(proxy.endpoint)}


def epoch(source, **options):
    return list(
        shardprep.loader(source, **{"batch_size": 8, "shuffle": True, "with_ids": True, **options})
    )


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.slow
def test_every_recipe_gives_the_batches_that_it_gives_from_a_disk(name, s3, bucket, tmp_path):
    compress = "zstd" if name in ("docs", "triples") else "none"
    out = tmp_path / "out"
    shardprep.prepare(*EXAMPLES[name](tmp_path), out, workers=1, compress=compress)
    s3.upload(out, bucket)
    for shuffle in (False, True, "full"):
        options = {"shuffle": shuffle, "rank": 1, "world_size": 2}
        assert_same(epoch(bucket, **options), epoch(out, **options))
    assert_same(epoch(shardprep.mix([bucket, out])), epoch(shardprep.mix([out, out])))
    assert_same(shardprep.open(bucket)[3], shardprep.open(out)[3])


@pytest.mark.parametrize("fault", ["drop", "truncate", "stall", "flip", "fail"])
def test_a_faulty_network_changes_no_batch(out, url, proxy, through, fault):
    dataset = shardprep.open(url, timeout=1.5, **through)
    proxy.configure(delay=0.01, **{f"{fault}_every": 6})
    assert_same(epoch(dataset), epoch(out))
    assert proxy.counts()[2] > 0


@pytest.mark.slow
def test_a_dead_network_is_an_error_in_the_loop_even_when_skipping(url, proxy, through):
    dataset = shardprep.open(url, timeout=1.5, retries=1, **through)
    proxy.configure(stall_every=1, match=".tar")
    with pytest.raises(shardprep.StorageError, match=r"shard-\d+\.tar"):
        epoch(dataset, on_error="skip")


def test_a_shard_missing_from_a_bucket_is_named_or_skipped(s3, bucket, copy, ids):
    (copy / "shard-000001.tar").unlink()
    s3.upload(copy, bucket)
    with pytest.raises(
        shardprep.DamagedDataError, match=r"shard-000001.tar, which holds .* missing"
    ):
        epoch(bucket)
    with pytest.warns(UserWarning, match="is missing"):
        assert_same(epoch(bucket, on_error="skip"), epoch(copy, on_error="skip"))


def test_leaving_early_ends_requests_that_hang(url, proxy, through):
    dataset = shardprep.open(url, **through)
    proxy.configure(stall_every=1, match="shard-000002.tar")
    gc.collect()
    assert len(list(itertools.islice(shardprep.loader(dataset, 2), 1))) == 1
    assert not [thread for thread in threading.enumerate() if thread.name == "shardprep"]


def test_a_cache_serves_later_epochs_and_mends_itself(out, url, proxy, through, tmp_path):
    dataset = shardprep.open(url, cache_dir=tmp_path / "cache", **through)
    assert_same(epoch(dataset), epoch(out))
    proxy.reset()
    assert_same(epoch(dataset, seed=1), epoch(out, seed=1))
    assert proxy.counts()[0] == 0
    chunk = max((tmp_path / "cache").rglob("*"), key=lambda path: path.stat().st_size)
    chunk.write_bytes(bytes(chunk.stat().st_size))
    assert_same(epoch(dataset), epoch(out))
    assert proxy.counts()[0] > 0


@pytest.mark.slow
def test_ranks_fetch_little_more_than_their_share_of_tiny_samples(
    s3, bucket, proxy, through, tmp_path
):
    rows = write_rows(tmp_path / "rows.tsv", make_rows(400) * 300)
    summary = shardprep.prepare(shardprep.Triples(), rows, tmp_path / "out", workers=1)
    s3.upload(tmp_path / "out", bucket)
    for rank in range(4):
        epoch(bucket, batch_size=512, rank=rank, world_size=4, **through)
    requests, fetched, _ = proxy.counts()
    assert 0.9 < fetched / summary.bytes < 1.25
    assert requests < summary.samples / 300


def test_batches_that_need_no_download_are_not_all_planned_before_the_first():
    numbers = itertools.count()
    assert (
        next(Downloader().ahead_of((number, []) for number in itertools.islice(numbers, 10**5)))
        == 0
    )
    assert next(numbers) < 10**4


def test_an_overwritten_bucket_is_not_skipped_as_damage(url, tmp_path):
    dataset = shardprep.open(url)
    epoch(dataset)
    shardprep.prepare(*EXAMPLES["naflex"](tmp_path), url, overwrite=True, workers=1)
    with pytest.raises(shardprep.DatasetError, match="was replaced"):
        epoch(dataset, on_error="skip")
