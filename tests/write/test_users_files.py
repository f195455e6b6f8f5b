import pytest

import shardprep
from tests.commands import contents
from tests.write.jobs import stamps


def add(folder, name, content=b"mine"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    "name",
    ["thesis.tex", "README.md", "manifest.json", "shard-000000.tar", "index", "index/plan.idx"],
)
def test_a_folder_of_other_files_is_refused_untouched(job, name, overwrite):
    add(job.out, name)
    (job.out / ".work").mkdir()
    before = stamps(job.out)
    with pytest.raises(shardprep.JobError, match="files that shardprep did not write"):
        job.run(overwrite=overwrite)
    assert stamps(job.out) == before


def test_a_file_is_refused_as_the_output(job):
    job.out.write_text("mine")
    with pytest.raises(shardprep.JobError, match="is a file"):
        job.run(overwrite=True)
    assert job.out.read_text() == "mine"


def test_added_files_and_an_edited_card_survive_an_overwrite(finished):
    names = ["notes.md", "index/mine.idx", ".work/mine.part", "shard-000007.tar", "a/b.tar"]
    mine = dict.fromkeys(names, b"mine")
    mine["README.md"] = (finished.out / "README.md").read_bytes() + b"Licence: ours.\n"
    for name, content in mine.items():
        add(finished.out, name, content)
    finished.run()
    assert finished.run(limit=2, overwrite=True).samples == 2
    assert mine.items() <= contents(finished.out).items()
    assert not (finished.out / "shard-000001.tar").exists()


def test_an_added_file_is_not_replaced_by_a_shard_of_its_name(finished):
    add(finished.out, "shard-000004.tar")
    before = stamps(finished.out)
    with pytest.raises(shardprep.JobError, match=r"shard-000004\.tar is not part of the dataset"):
        finished.run(shard_size=1, overwrite=True)
    assert stamps(finished.out) == before


def test_an_output_inside_the_source_is_not_scanned(job, clean):
    job.out = job.source / "out"
    add(job.out, ".gitignore")
    job.run()
    add(job.out, "inside.txt")
    assert job.run().samples == 6
    assert clean.items() <= contents(job.out).items()


def test_a_job_that_never_starts_leaves_no_folder(job):
    job.source = job.control
    with pytest.raises(shardprep.SourceError, match="holds no input"):
        job.run()
    assert not job.out.exists()
