import json
import signal
from unittest.mock import Mock

import pytest

import shardprep
from tests.commands import contents, prep
from tests.recipes.examples import EXAMPLES
from tests.recipes.triples.plain import make_rows, write_rows
from tests.write.jobs import NAMES, ending, stamps


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.slow
def test_parts_in_any_order_give_the_bytes_of_one_run(name, tmp_path):
    job, options = EXAMPLES[name](tmp_path), {"workers": 1, "shard_size": "30kB"}
    whole = shardprep.prepare(*job, tmp_path / "whole", **options)
    parts = [shardprep.prepare(*job, tmp_path / "out", part=(n, 2), **options) for n in (1, 0)]
    assert 0 < parts[0].samples == whole.samples - parts[1].samples < whole.samples
    with pytest.raises(shardprep.DatasetError, match="prep merge"):
        shardprep.info(tmp_path / "out")
    shards = {
        path: stamp for path, stamp in stamps(tmp_path / "out").items() if path.suffix == ".tar"
    }
    assert shardprep.merge(tmp_path / "out").samples == whole.samples
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    assert shards.items() <= stamps(tmp_path / "out").items()


@pytest.mark.slow
def test_parts_run_at_once_but_a_twin_or_a_merge_must_wait(job, clean):
    job.order("hold", "0.txt", "4.txt")
    first, last = job.start("--part", "0/3"), job.start("--part", "2/3")
    job.worker_at("0.txt"), job.worker_at("4.txt")
    twin = job.start("--part", "0/3")
    assert "another process is writing" in prep("merge", job.out, status=1).stderr
    assert "another process is writing" in ending(twin, 1)
    job.run(part="1/3")
    last.send_signal(signal.SIGKILL)
    last.wait()
    job.release()
    assert "prep merge" in ending(first, 0)
    assert "part 2/3 is unfinished" in prep("merge", job.out, status=1).stderr
    job.run(part="2/3")
    assert "6 samples" in prep("merge", job.out).stderr
    assert contents(job.out) == clean
    assert not (job.out / ".work").exists()


def test_merge_names_the_parts_that_are_missing_even_if_they_have_no_shard(job, clean):
    for number in (1, 5):
        job.run(part=(number, 6))
    with pytest.raises(shardprep.JobError, match=r"(?s)part 0/6 has not been run.*again: 0,2-4$"):
        shardprep.merge(job.out)
    for number in range(2):  # Another count of parts can take the job up.
        job.run(part=(number, 2))
    assert job.encoded() == NAMES[2:4]
    shardprep.merge(job.out)
    assert contents(job.out) == clean


def test_after_a_merge_neither_parts_nor_merge_write_anything(finished):
    before = {path: stamp for path, stamp in stamps(finished.out).items() if path.is_file()}
    finished.run(part="1/2")
    assert shardprep.merge(finished.out).samples == 6
    assert {path: stamp for path, stamp in stamps(finished.out).items() if path.is_file()} == before


def test_a_part_with_other_options_is_refused_or_named_by_merge(job):
    job.run(part="0/2")
    with pytest.raises(shardprep.JobError, match="--copies was 1, and is now 2"):
        job.run(part="1/2", copies=2)
    job.run(part="1/2", copies=2, overwrite=True)
    with pytest.raises(
        shardprep.JobError, match=r"part 0/2 differs .*--copies was 2, and is now 1"
    ):
        shardprep.merge(job.out)


def test_parts_can_overwrite_a_dataset_which_stays_whole_until_the_merge(
    finished, clean, clean_doubled
):
    for part in ("1/2", "0/2"):
        finished.run(part=part, copies=2, overwrite=True)
    assert clean.items() <= contents(finished.out).items()
    shardprep.merge(finished.out)
    assert contents(finished.out) == clean_doubled


def test_merge_judges_the_rejections_of_all_parts_together(job):
    job.spoil("0.txt", "5.txt")
    for part in ("0/2", "1/2"):
        job.run(part=part, max_rejects=1)
    with pytest.raises(shardprep.JobError, match="--max-rejects allows 1"):
        shardprep.merge(job.out)
    assert shardprep.merge(job.out, max_rejects=2).rejected == 2


@pytest.mark.slow
def test_rows_and_lines_of_a_text_file_count_through_the_parts(tmp_path):
    source = write_rows(tmp_path / "rows.tsv", make_rows(400))
    lines = source.read_text().split("\n")
    lines[10] = lines[390] = "one field"
    source.write_text("\n".join(lines))
    for part in ("2/3", "0/3", "1/3"):
        shardprep.prepare("triples", source, tmp_path / "out", part=part, shard_size="30kB")
    shardprep.merge(tmp_path / "out")
    ids = list(shardprep.open(tmp_path / "out").ids())
    assert ids == [str(row) for row in range(400) if row not in (10, 390)]
    rejected = (tmp_path / "out/rejected.jsonl").read_text().splitlines()
    assert [json.loads(line)["source"] for line in rejected] == [
        f"rows.tsv line {n}" for n in (11, 391)
    ]


def test_a_later_part_does_not_parse_the_manifest_again(tmp_path):
    recipe, source = EXAMPLES["naflex"](tmp_path)
    row = json.loads(source.read_text().splitlines()[0])
    source.write_text("\n".join([json.dumps(row)] * 1100))
    scanned = []

    class Watcher(shardprep.Progress):
        def scanned(self, inputs):
            scanned.append(inputs)

    for part in ("0/500", "1/500"):
        scanned.clear()
        shardprep.prepare(recipe, source, tmp_path / "out", part=part, progress=Watcher())
    assert max(scanned) < 1100
    source.write_text("\n".join([json.dumps(row)] * 1101))
    with pytest.raises(shardprep.JobError, match="there were 1,100 inputs"):
        shardprep.prepare(recipe, source, tmp_path / "out", part="2/500")


def test_a_part_scans_for_itself_if_the_stored_inputs_are_damaged(tmp_path):
    job, options = EXAMPLES["naflex"](tmp_path), {"workers": 1, "shard_size": "30kB"}
    whole = shardprep.prepare(*job, tmp_path / "whole", **options)
    shardprep.prepare(*job, tmp_path / "out", part="0/2", **options)
    plan = tmp_path / "out/index/plan.idx"
    plan.write_bytes(plan.read_bytes()[:-8])
    shardprep.prepare(*job, tmp_path / "out", part="1/2", **options)
    assert shardprep.merge(tmp_path / "out").samples == whole.samples
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.parametrize("part", ["2/2", "1", "-1/2", "0/0"])
def test_a_part_that_does_not_exist_is_wrong_usage(job, part):
    with pytest.raises(shardprep.OptionError, match="--part must be"):
        job.run(part=part)


def test_merge_of_a_folder_with_no_parts_says_what_it_is(tmp_path):
    assert "is not a dataset" in prep("merge", tmp_path / "nothing", status=1).stderr
    assert not (tmp_path / "nothing").exists()


def test_parts_that_overwrite_never_keep_a_shard_of_inputs_that_have_changed(job):
    for part in ("0/2", "1/2"):
        job.run(part=part)
    for name in ("0.txt", "4.txt"):
        (job.source / name).write_text(f"NOTE {name}\n")
    job.run(part="0/2", overwrite=True)
    assert job.encoded() == NAMES[:2]
    job.run()
    assert job.encoded() == NAMES[2:]


def test_an_overwrite_that_was_given_up_does_not_undo_a_later_append(finished):
    finished.run(part="0/1", overwrite=True)
    (finished.source / "6.txt").write_text("more")
    assert "unfinished --overwrite" in finished.run(append=True).warnings[0]
    with pytest.raises(shardprep.JobError, match="has changed since parts of an --overwrite ran"):
        shardprep.merge(finished.out)
    assert shardprep.info(finished.out)["samples"] == 7


def test_a_merge_that_was_cut_short_before_its_swap_can_be_run_again(
    finished, clean_doubled, monkeypatch
):
    finished.run(part="0/1", overwrite=True, copies=2)
    monkeypatch.setattr("shardprep.write.job.swap_in", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        shardprep.merge(finished.out)
    monkeypatch.undo()
    shardprep.merge(finished.out)
    assert contents(finished.out) == clean_doubled
