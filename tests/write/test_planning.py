import shutil

import numpy as np
import pytest

import shardprep
from shardprep.interface.options import parse_size
from shardprep.write.plan import IdSet, cut_shards, default_shard_size
from tests.commands import contents
from tests.corpora import write_photos
from tests.write.jobs import NAMES, SHARD_SIZE
from tests.write.notes import Notes


@pytest.mark.processes
def test_bytes_depend_neither_on_workers_nor_on_where_the_source_lies(tmp_path):
    write_photos(tmp_path / "photos", 12)
    (tmp_path / "photos/empty.jpg").touch()
    shutil.copytree(tmp_path / "photos", tmp_path / "copy", copy_function=shutil.copyfile)
    recipe = shardprep.Naflex()
    summary = shardprep.prepare(recipe, tmp_path / "photos", tmp_path / "one", workers=1)
    shardprep.prepare(recipe, tmp_path / "copy", tmp_path / "three", workers=3)
    assert summary.shards >= 3
    assert contents(tmp_path / "one") == contents(tmp_path / "three")


def test_limit_takes_the_first_inputs_and_ignores_changes_to_the_rest(job):
    assert job.run(limit=np.int64(3)).samples == 3
    assert job.encoded() == NAMES[:3]
    job.spoil("5.txt")
    assert job.run(limit=3).shards_built == 0


def test_a_limit_beyond_the_corpus_takes_all_of_it(job):
    assert job.run(limit=10**30).samples == 6


def test_inputs_keep_their_order_across_pages_of_the_plan(job):
    names = [f"many-{number:04d}.txt" for number in range(1100)]
    job.spoil(*names)
    summary = job.run(shard_size="400kB", max_rejects="100%")
    listed = (job.out / "rejected.jsonl").read_text().splitlines()
    assert summary.samples == 6
    assert [line.split('"')[3] for line in listed] == names


def test_an_estimate_follows_the_plan_and_writes_nothing(job):
    recipe = Notes(control=str(job.control))
    estimate = shardprep.estimate(recipe, job.source, job.out, shard_size=SHARD_SIZE, workers=8)
    assert (estimate.inputs, estimate.shards, estimate.workers) == (6, 3, 3)
    assert not job.out.exists()


@pytest.mark.parametrize(
    ("weights", "size", "bounds"),
    [
        ([10] * 6, 20, [0, 2, 4, 6]),
        ([10] * 6, 50, [0, 3, 6]),
        ([100, 1, 1], 10, [0, 1, 3]),
        ([0, 0, 0], None, [0, 3]),
        ([5], 1, [0, 1]),
    ],
)
def test_shards_weigh_alike_and_none_is_without_inputs(weights, size, bounds):
    for pieces in ([weights], [[weight] for weight in weights]):
        assert cut_shards(map(np.array, pieces), sum(weights), size).tolist() == bounds


def test_the_default_shard_grows_with_the_corpus_to_256_mb():
    sizes = [default_shard_size(total) for total in (1, 10**9, 10**13)]
    assert sizes == [256_000, 16_000_000, 256_000_000]


@pytest.mark.parametrize(
    ("text", "size"), [("256MB", 256_000_000), ("1 GiB", 2**30), ("1.5k", 1500), (77, 77)]
)
def test_sizes_are_read_in_either_kind_of_unit(text, size):
    assert parse_size("--shard-size", text) == size


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("workers", 0),
        ("limit", -1),
        ("shard_size", "big"),
        ("shard_size", 0),
        ("max_rejects", 0.5),
        ("on_error", "ignore"),
        ("input_timeout", None),
    ],
)
def test_a_setting_that_cannot_work_is_named_before_anything_is_written(job, option, value):
    with pytest.raises(shardprep.OptionError, match="--" + option.replace("_", "-")):
        job.run(**{option: value})
    assert not job.out.exists()


def test_repeated_ids_are_found_among_more_than_memory_holds():
    ids = IdSet()
    for position in range(200_000):
        ids.add(str(position % 199_997), position)
    assert ids.duplicates().tolist() == [[199_997, 199_998, 199_999], [0, 1, 2]]
