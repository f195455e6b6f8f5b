import itertools
import json
import os
import shutil
import signal
from dataclasses import dataclass

import numpy as np
import pytest

import shardprep
from shardprep.interface import Record
from shardprep.sources.stamps import read_file
from tests.batches import assert_same, ids_of
from tests.commands import contents
from tests.corpora import write_photos
from tests.recipes.examples import EXAMPLES
from tests.write.jobs import MORE, NAMES, ending, grow, ids_in, stamps
from tests.write.notes import Notes


def shards_in(out):
    return {path: stamp for path, stamp in stamps(out).items() if path.name.startswith("shard-")}


def test_only_new_inputs_are_added_they_come_last_and_no_shard_is_rewritten(finished):
    before = shards_in(finished.out)
    grow(finished)
    (finished.source / "1.txt").unlink()
    summary = finished.run(append=True)
    assert (summary.added, summary.samples, summary.warnings) == (4, 10, ())
    assert (finished.encoded(), ids_in(finished.out)) == (MORE, NAMES + MORE)
    assert before.items() <= shards_in(finished.out).items()
    shardprep.verify(finished.out)
    before = stamps(finished.out)
    assert finished.run(append=True).added == 0
    assert stamps(finished.out) == before


def test_an_append_to_nothing_makes_the_dataset(job, clean):
    job.run(append=True)
    assert contents(job.out) == clean


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_recipe_appends_the_rest_of_a_source_as_one_run_would_have_it(name, tmp_path):
    job = EXAMPLES[name](tmp_path)
    shardprep.prepare(*job, tmp_path / "whole", workers=1)
    shardprep.prepare(*job, tmp_path / "out", workers=1, limit=2)
    assert not shardprep.prepare(*job, tmp_path / "out", workers=1, append=True).warnings
    whole, appended = (
        shardprep.loader(tmp_path / each, with_ids=True) for each in ("whole", "out")
    )
    assert_same(list(appended), list(whole))
    assert (
        shardprep.info(tmp_path / "out")["counts"] == shardprep.info(tmp_path / "whole")["counts"]
    )


@pytest.mark.parametrize(
    ("other", "named"), [({"copies": 2}, "--copies"), ({"compress": "zstd"}, "--compress")]
)
def test_other_options_are_refused_by_name(finished, clean, other, named):
    grow(finished)
    with pytest.raises(shardprep.JobError, match=f"{named} was"):
        finished.run(append=True, **other)
    assert contents(finished.out) == clean


def test_an_input_that_has_changed_is_named_and_one_that_was_rejected_gets_another_try(job):
    job.spoil("2.txt", "3.txt")
    job.run()
    grow(job, "1.txt", "2.txt")
    os.utime(job.source / "4.txt", (0, 0))
    summary = job.run(append=True)
    assert (job.encoded(), summary.rejected) == (["2.txt"], 2)
    assert ["the first is 1.txt" in summary.warnings[0], "is 4.txt" in summary.warnings[1]] == [
        True
    ] * 2


@pytest.mark.parametrize("grows_again", [False, True])
def test_a_crash_leaves_the_old_dataset_whole_and_a_rerun_finishes(finished, clean, grows_again):
    grow(finished)
    finished.order("hold", "7.txt")
    process = finished.start("--append")
    finished.worker_at("7.txt")
    process.send_signal(signal.SIGKILL)
    ending(process, -signal.SIGKILL)
    assert clean.items() <= contents(finished.out).items()
    shardprep.verify(finished.out)
    finished.release()
    more = [*MORE, "9.txt"] if grows_again else MORE
    grow(finished, *more[4:] or ["none.md"])
    finished.run(append=True)
    assert finished.encoded() == (more if grows_again else MORE[2:])
    assert ids_in(finished.out) == NAMES + more
    shardprep.verify(finished.out)


def test_an_append_can_be_done_in_parts(finished, tmp_path):
    grow(finished)
    out = finished.out
    whole = finished.out = shutil.copytree(out, tmp_path / "whole")
    finished.run(append=True)
    finished.out = out
    finished.run(append=True, part="1/2")
    with pytest.raises(shardprep.JobError, match="part 0/2 has not been run"):
        shardprep.merge(out)
    finished.run(append=True, part="0/2")
    assert ids_in(out) == NAMES
    shardprep.merge(out)
    assert contents(out) == contents(whole)


@pytest.mark.slow
def test_after_appends_each_command_rebuilds_lost_shards_and_drops_nothing(finished, clean_doubled):
    for name in MORE[:3]:
        grow(finished, name)
        finished.run(append=True)
    whole = contents(finished.out)
    for number in (1, 4):
        (finished.out / f"shard-00000{number}.tar").unlink()
    finished.run(append=True)
    assert contents(finished.out) == whole
    for name in MORE[:3]:
        (finished.source / name).unlink()
    (finished.out / "index/shard-000000.idx").unlink()
    assert finished.run().samples == 9
    assert contents(finished.out) == whole
    finished.run(copies=2, overwrite=True)
    assert contents(finished.out) == clean_doubled


@pytest.fixture
def rows(tmp_path):
    names = write_photos(tmp_path / "photos", 8)

    def prepare(file, numbers, **options):
        lines = [{"image_path": [*names, "gone.jpg"][n], "caption": str(n)} for n in numbers]
        (tmp_path / file).write_text("\n".join(map(json.dumps, lines)))
        recipe = shardprep.Naflex(max_patches=4, data_root=tmp_path / "photos")
        shardprep.prepare(recipe, tmp_path / file, tmp_path / "out", workers=1, **options)
        return {
            each["__id__"]: each["metadata"]["caption"] for each in shardprep.open(tmp_path / "out")
        }

    return prepare


def test_row_numbers_continue_whether_a_manifest_grew_was_sorted_or_is_another(rows, tmp_path):
    first = rows("a.jsonl", [0, 1, 8, 1])
    assert first == {"0": "0", "1": "1", "3": "1"}
    assert rows("a.jsonl", [0, 1, 8, 1, 2], append=True) == {**first, "4": "2"}
    assert rows("b.jsonl", [3, 2, 1, 1, 1, 0], append=True) == {
        **first,
        "4": "2",
        "5": "3",
        "6": "1",
    }
    assert list(rows("c.jsonl", [6, 7], append=True).items())[-2:] == [("7", "6"), ("8", "7")]
    assert len((tmp_path / "out/rejected.jsonl").read_text().splitlines()) == 1


@pytest.mark.parametrize("kind", ["whole", "split", "mix", "by length"])
def test_a_running_or_resumed_epoch_ends_on_the_shards_that_it_began_with(tmp_path, kind):
    write_photos(tmp_path / "photos", 30)
    job = shardprep.Naflex(max_patches=8), tmp_path / "photos", tmp_path / "out"

    def loader():
        dataset = shardprep.open(tmp_path / "out")
        views = {"split": dataset.split(0.2)[0], "mix": shardprep.mix(dataset.split(0.2))}
        length = 24 if kind == "by length" else None
        return shardprep.loader(
            views.get(kind, dataset), 3, True, with_ids=True, max_batch_length=length
        )

    shardprep.prepare(*job, workers=1, limit=20)
    held_out = list(shardprep.open(tmp_path / "out").split(0.2)[1].ids())
    expected, running = ids_of(loader()), loader()
    fresh, loop = running.state_dict(), iter(running)
    assert ids_of(itertools.islice(loop, 2)) == expected[:2]
    state = running.state_dict()
    shardprep.prepare(*job, workers=1, append=True)
    assert ids_of(loop) == expected[2:]
    resumed, later = loader(), loader()
    resumed.load_state_dict(state)
    assert (len(resumed), ids_of(resumed)) == (len(expected), expected[2:])
    later.set_epoch(1)
    assert ids_of(resumed) == ids_of(later)
    assert len(resumed) > len(expected)
    resumed.load_state_dict(fresh)
    assert ids_of(resumed) == ids_of(loader())
    assert list(shardprep.open(tmp_path / "out").split(0.2)[1].ids())[:4] == held_out


def test_a_dry_run_of_an_append_counts_only_what_is_new(tmp_path):
    write_photos(tmp_path / "photos", 5)
    job = "naflex", tmp_path / "photos", tmp_path / "out"
    shardprep.prepare(*job, limit=2, max_patches=4)
    assert shardprep.estimate(*job, append=True, max_patches=4).inputs == 3


def test_the_first_command_never_drops_appended_shards_for_want_of_a_manifest(finished):
    grow(finished, "6.txt")
    finished.run(append=True)
    (finished.source / "6.txt").unlink()
    (finished.out / "manifest.json").unlink()
    before = contents(finished.out)
    with pytest.raises(shardprep.JobError, match="has been appended to"):
        finished.run()
    assert contents(finished.out) == before


def test_a_rebuild_that_comes_out_otherwise_replaces_nothing(finished):
    (finished.out / "index/shard-000001.idx").unlink()
    before = contents(finished.out)
    finished.order("deny", "2.txt")
    for append in (False, True):
        with pytest.raises(shardprep.JobError, match=r"does not come out as it was \(2.txt"):
            finished.run(append=append)
    assert contents(finished.out) == before


def test_an_append_that_gives_no_sample_fails_and_leaves_nothing_once_the_cause_is_gone(
    finished, clean
):
    finished.spoil("9.txt")
    with pytest.raises(shardprep.JobError, match="no new input gave a sample"):
        finished.run(append=True)
    (finished.source / "9.txt").unlink()
    assert finished.run(append=True).added == 0
    assert contents(finished.out) == clean


def test_touching_a_rejected_input_gives_it_another_try(job):
    job.order("deny", "1.txt")
    job.run()
    os.utime(job.source / "1.txt", (1, 1))
    assert (job.run(append=True).added, job.encoded()) == (0, ["1.txt"])
    job.release()
    assert job.run(append=True).added == 1


def test_the_order_of_columns_is_no_change_and_numbers_start_above_numeric_ids(tmp_path):
    first, second = write_photos(tmp_path, 2)

    def append(*rows):
        options = {"data_root": tmp_path, "max_patches": 4, "append": True}
        return shardprep.prepare("naflex", rows, tmp_path / "out", **options).added

    append({"id": 0, "image_path": first, "a": 1})
    assert append({"image_path": second, "a": 1, "b": 2}) == 1
    assert append({"b": 2, "a": 1, "image_path": second}) == 0
    assert ids_in(tmp_path / "out") == ["0", "1"]


def test_an_append_never_reads_what_only_a_stored_plan_names(finished):
    (finished.out / "shard-000001.tar").unlink()
    with pytest.raises(shardprep.JobError, match=r"shard-000001.tar .* does not have 3.txt"):
        finished.run(append=True, limit=3)
    assert finished.encoded() == []


@dataclass(frozen=True, kw_only=True)
class Words(Notes):
    """A sample for each word of a note, until a bad one."""

    name = "words"
    id_form: str = "{id}#{word}"

    def encoder(self, source, survey):
        def encode(item):
            for word in read_file(source, item.files[0]).decode().split():
                if word == "bad":
                    raise shardprep.BadInputError("it is bad")
                yield Record([self.id_form.format(id=item.id, word=word)], {"text": np.zeros(1)})

        return encode


@pytest.mark.parametrize("id_form", ["{id}#{word}", "{word}"])
@pytest.mark.slow
def test_an_input_that_gave_a_sample_and_a_rejection_is_never_added_again(tmp_path, id_form):
    (source := tmp_path / "notes").mkdir()
    for name, text in {"a.txt": "one bad", "b.txt": "two", "c.txt": "bad"}.items():
        (source / name).write_text(text)
    job = Words(control="", id_form=id_form), source, tmp_path / "out"
    options = {"workers": 1, "max_rejects": 9, "append": True}
    assert shardprep.prepare(*job, **options).samples == 2
    os.utime(source / "a.txt", (1, 1))
    summary = shardprep.prepare(*job, **options)
    assert summary.added == 0
    assert "the first is a.txt" in summary.warnings[0]
    if "{id}" in id_form:
        (source / "c.txt").write_text("three")
        assert shardprep.prepare(*job, **options).added == 1


def test_a_row_whose_second_try_gave_a_sample_gets_no_third(rows, tmp_path):
    photo = sorted(path for path in (tmp_path / "photos").rglob("*") if path.is_file())[0]
    sound = photo.read_bytes()
    photo.write_bytes(bytes(len(sound)))
    assert len(rows("a.jsonl", range(8))) == 7
    photo.write_bytes(sound)
    for time in (1, 1, 2):
        os.utime(photo, (time, time))
        assert len(rows("a.jsonl", range(8), append=True)) == 8
