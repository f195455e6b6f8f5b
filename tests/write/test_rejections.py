import json

import numpy as np
import pytest

import shardprep
from shardprep.write.settings import Settings
from tests.commands import contents, rejections
from tests.corpora import write_photos
from tests.write.jobs import NAMES, ending, is_running, wait_until


def test_bad_inputs_are_counted_and_listed_and_no_empty_tar_is_written(job):
    job.spoil("5.txt", "2.txt", "3.txt")
    summary = job.run(workers=2)
    assert (summary.samples, summary.rejected, summary.shards, summary.shards_built) == (3, 3, 2, 2)
    listed = [{"source": name, "reason": "it is bad"} for name in ("2.txt", "3.txt", "5.txt")]
    assert rejections(job.out) == listed
    assert {path.name for path in job.out.glob("*.tar")} == {"shard-000000.tar", "shard-000002.tar"}
    shardprep.verify(job.out)

    listing = job.out / "rejected.jsonl"
    listing.write_text(listing.read_text().replace("bad", "odd"))
    job.run()
    assert job.encoded() == []
    assert rejections(job.out) == listed


def test_on_error_fail_names_the_first_bad_input_even_if_a_later_one_fails_sooner(job):
    job.spoil("1.txt", "2.txt")
    job.order("hold", "0.txt")
    process = job.start("--on-error", "fail", workers=2)
    later = job.worker_at("2.txt")
    wait_until(lambda: not is_running(later))
    job.release()
    assert ending(process, 1).startswith("error: 1.txt: it is bad")
    assert not (job.out / "manifest.json").exists()
    assert job.run().rejected == 2


def test_on_error_fail_names_the_first_bad_input_while_repairing(job):
    job.spoil("3.txt", "5.txt")
    job.run()
    for name in ("shard-000000.tar", "shard-000001.tar"):
        (job.out / name).unlink()
    with pytest.raises(shardprep.JobError, match=r"^3\.txt: it is bad"):
        job.run(on_error="fail")


def test_max_rejects_stops_early_and_a_higher_one_goes_on_from_there(job):
    job.spoil("1.txt", "2.txt")
    with pytest.raises(shardprep.JobError, match=r"allows 1\.\n  1\.txt: it is bad"):
        job.run(max_rejects="20%")
    assert len(rejections(job.out)) == 2
    assert job.run(max_rejects=2).samples == 4
    assert job.encoded() == NAMES[4:]


def test_a_share_of_rejections_is_not_rounded_below_its_true_count():
    assert Settings(max_rejects="0.57%").allowed_rejections(10_000) == 57


def test_a_part_passes_a_numpy_count_of_rejections_on_to_the_merge(job):
    job.spoil("1.txt")
    job.run(part="0/1", max_rejects=np.int64(1))
    assert shardprep.merge(job.out).rejected == 1


def test_a_job_of_a_hundred_inputs_stops_when_most_are_rejected(job):
    job.spoil(*(f"bad-{number}.txt" for number in range(94)))
    with pytest.raises(shardprep.JobError, match="--max-rejects allows 50"):
        job.run(shard_size="1MB")


@pytest.mark.parametrize(
    ("denied", "stop", "rerun", "redone"),
    [
        (NAMES, {}, {}, NAMES),
        (["2.txt"], {"max_rejects": 0}, {"max_rejects": 0}, NAMES[2:]),
        (["2.txt"], {"max_rejects": 0}, {"on_error": "fail"}, NAMES[2:]),
    ],
)
def test_rejections_that_stopped_a_job_are_tried_again(job, clean, denied, stop, rerun, redone):
    job.order("deny", *denied)
    with pytest.raises(shardprep.JobError, match="permission is denied"):
        job.run(**stop)
    assert not (job.out / "manifest.json").exists()
    job.release()
    job.run(**rerun)
    assert job.encoded() == redone
    assert contents(job.out) == clean


def test_of_inputs_with_one_id_the_first_usable_one_is_kept(tmp_path):
    (photo,) = write_photos(tmp_path, 1)
    rows = [("a", "absent.jpg"), ("a", photo), ("b", photo), ("a", photo), ("b", photo)]
    lines = [json.dumps({"id": name, "image_path": path}) for name, path in rows]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    out = tmp_path / "out"
    shardprep.prepare(shardprep.Naflex(), tmp_path / "rows.jsonl", out, workers=1, shard_size=1)
    assert [sample["__id__"] for sample in shardprep.open(out)] == ["a", "b"]
    assert [tuple(entry.values()) for entry in rejections(out)[1:]] == [
        ("rows.jsonl line 4", "its id 'a' is already that of rows.jsonl line 2"),
        ("rows.jsonl line 5", "its id 'b' is already that of rows.jsonl line 3"),
    ]
