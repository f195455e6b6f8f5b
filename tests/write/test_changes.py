import os

import pytest

import shardprep
from tests.commands import contents
from tests.write.jobs import stamps


def assert_refused(job, change, **settings):
    before = stamps(job.out)
    with pytest.raises(shardprep.JobError) as caught:
        job.run(**settings)
    assert change in str(caught.value)
    assert "--overwrite" in str(caught.value)
    assert stamps(job.out) == before


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"copies": 2}, "--copies was 1, and is now 2"),
        ({"limit": 4}, "--limit was not set, and is now 4"),
        ({"shard_size": "3kB"}, "--shard-size was 2000, and is now 3000"),
    ],
)
def test_a_changed_option_is_named(finished, settings, change):
    assert_refused(finished, change, **settings)


@pytest.mark.parametrize(
    ("name", "act", "change"),
    [
        ("2.txt", os.unlink, "2.txt is gone"),
        ("5.txt", os.unlink, "5.txt is gone"),
        ("2b.txt", lambda path: path.touch(), "2b.txt is new"),
        ("9.txt", lambda path: path.touch(), "9.txt is new"),
        ("2.txt", lambda path: path.write_text("x"), "2.txt had 11 bytes, and now has 1"),
        ("2.txt", lambda path: os.utime(path, (1, 1)), "2.txt has another modification time"),
    ],
)
def test_a_changed_input_is_named(finished, name, act, change):
    act(finished.source / name)
    assert_refused(finished, change)


def test_another_recipe_is_named(finished):
    (finished.source / "a.jpg").touch()
    with pytest.raises(shardprep.JobError, match="made by prep notes, not prep naflex"):
        shardprep.prepare(shardprep.Naflex(), finished.source, finished.out)


def test_shards_of_two_library_versions_are_never_mixed(finished):
    (finished.out / "shard-000001.tar").unlink()
    (finished.out / "manifest.json").unlink()
    assert_refused(finished, "inkwell was 1.0, and is now 2.0", library="2.0")


def test_other_libraries_may_rebuild_a_shard_that_comes_out_the_same(finished, clean):
    (finished.out / "shard-000001.tar").unlink()
    assert "inkwell was 1.0, and is now 2.0" in finished.run(library="2.0").warnings[0]
    assert contents(finished.out) == clean


def test_a_finished_dataset_outlives_a_library_upgrade(finished, clean):
    assert finished.run(library="2.0").shards_built == 0
    assert contents(finished.out) == clean


def test_a_dataset_without_its_plan_is_not_guessed_at(finished):
    (finished.out / "index/plan.idx").unlink()
    assert_refused(finished, "plan.idx is missing or damaged")


def test_an_attempt_that_built_nothing_gives_way_to_another_job(job, clean):
    job.order("bug", "0.txt")
    with pytest.raises(shardprep.JobError, match="a mistake"):
        job.run(copies=3)
    job.release()
    job.run()
    assert contents(job.out) == clean
