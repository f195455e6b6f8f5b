import json

import pytest

import shardprep
from tests.write.jobs import NAMES, ids_in, is_running
from tests.write.notes import Notes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("order", "reason"),
    [
        ("segfault", "it crashes its decoder (signal 11"),
        ("exit", "it crashes its decoder (status 3)"),
        ("spin", "its decoder had not finished after 1 s; --input-timeout"),
        ("hold", "its decoder had not finished after 1 s; --input-timeout"),
    ],
)
def test_a_decoder_that_crashes_or_hangs_costs_that_one_input(job, order, reason):
    job.order(order, "2.txt")
    job.run(input_timeout=1 if "finished" in reason else 600)
    assert ids_in(job.out) == [name for name in NAMES if name != "2.txt"]
    rejection = json.loads((job.out / "rejected.jsonl").read_text())
    assert (rejection["source"], rejection["reason"][: len(reason)]) == ("2.txt", reason)
    assert not any(is_running(job.worker_at(name)) for name in NAMES)


def test_a_crash_stops_a_strict_job_and_names_the_input(job):
    job.order("segfault", "3.txt")
    with pytest.raises(shardprep.JobError, match=r"3\.txt: it crashes its decoder"):
        job.run(on_error="fail")


def test_a_mistake_in_the_recipe_is_no_rejection_even_after_a_crash(job):
    job.order("segfault", "2.txt")
    job.order("bug", "3.txt")
    with pytest.raises(shardprep.JobError, match=r"3\.txt: the recipe failed with ZeroDivision"):
        job.run()


def test_a_dry_run_survives_a_crash_too(job):
    job.order("segfault", "3.txt")
    estimate = shardprep.estimate(Notes(control=str(job.control)), job.source)
    assert (estimate.tried, estimate.rejected) == (6, 1)
