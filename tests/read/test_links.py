import os
import shutil

import pytest
from typer.testing import CliRunner

import shardprep
from shardprep.cli.app import app
from shardprep.storage import LocalFolder

INDEX = "index/shard-000000.idx"


def count(folder, **options):
    return sum(len(ids) for ids, _ in shardprep.loader(folder, with_ids=True, **options))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def move_out(folder, name):
    """To a folder whose name only begins like the dataset's."""
    (elsewhere := folder.with_name(f"{folder.name}-elsewhere")).mkdir()
    (folder / name).rename(elsewhere / "moved")
    (folder / name).symlink_to(elsewhere / "moved")
    return elsewhere


@pytest.mark.parametrize("name", ["shard-000000.tar", INDEX, "index"])
def test_a_link_that_leads_outside_is_followed_only_if_the_user_says_so(copy, name):
    move_out(copy, name)
    for check in (count, lambda folder: count(folder, on_error="skip"), shardprep.verify):
        with pytest.raises(shardprep.DatasetError, match=r"leads outside.*\n.*follow_links=True"):
            check(copy)
    assert count(copy, follow_links=True) == 50
    for command in ("info", "verify"):
        assert CliRunner().invoke(app, [command, str(copy), "--follow-links"]).exit_code == 0


def test_other_libraries_are_not_given_such_a_link(copy):
    move_out(copy, "shard-000001.tar")
    with pytest.raises(shardprep.DatasetError, match="leads outside"):
        _ = shardprep.open(copy).shard_urls


def test_a_folder_of_links_to_one_other_folder_opens(out, tmp_path):
    def into_blobs(source, link):
        blob = shutil.copy(source, tmp_path / "blobs" / str(len(os.listdir(tmp_path / "blobs"))))
        os.symlink(os.path.relpath(blob, os.path.dirname(link)), link)

    (tmp_path / "blobs").mkdir()
    (tmp_path / "whole").symlink_to(out)
    shutil.copytree(out, tmp_path / "mirror", copy_function=os.symlink)
    shutil.copytree(out, tmp_path / "snapshot", copy_function=into_blobs)
    for name in ("whole", "mirror", "snapshot"):
        assert (count(tmp_path / name), shardprep.verify(tmp_path / name)) == (50, [])


@pytest.mark.parametrize("name", ["manifest.json", "shard-000000.tar", INDEX])
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)])
def test_what_is_no_regular_file_is_refused_without_waiting(copy, name, make):
    (copy / name).unlink()
    make(copy / name)
    for check in (count, shardprep.verify):
        with pytest.raises(shardprep.DatasetError, match=f"{name} is not a regular file"):
            check(copy, follow_links=True)


@pytest.mark.parametrize(
    "name",
    [
        *("manifest.json", "README.md", "rejected.jsonl", "shard-000000.tar", "index"),
        *("index/plan.idx", ".work", ".work/next", ".work/shardprep-scratch"),
    ],
)
def test_no_job_works_through_a_link(out, copy, name):
    for folder in ("next", "shardprep-scratch"):
        shutil.copytree(out, copy / ".work" / folder)
    elsewhere = move_out(copy, name)
    before = contents(elsewhere), contents(copy)
    recipe, photos = shardprep.open(out).recipe, out.parent / "photos"
    jobs = [
        *(
            lambda options=options: shardprep.prepare(recipe, photos, copy, **options)
            for options in ({}, {"append": True}, {"overwrite": True}, {"part": "0/2"})
        ),
        lambda: shardprep.merge(copy),
        lambda: shardprep.verify(copy, repair=True),
    ]
    for job in jobs:
        with pytest.raises(shardprep.JobError, match=f"{name} is a link"):
            job()
    assert (contents(elsewhere), contents(copy)) == before


def test_a_link_that_appears_later_is_not_written_through_either(copy):
    elsewhere, folder = move_out(copy, "index"), LocalFolder(str(copy))
    before = contents(elsewhere)
    for change in (folder.remove, lambda name: folder.write(name, b"")):
        with pytest.raises(shardprep.JobError, match="index is a link"):
            change(INDEX)
    assert contents(elsewhere) == before


def test_the_users_own_links_beside_a_dataset_are_left_alone(out, copy):
    (copy / "photos").symlink_to(out.parent / "photos")
    summary = shardprep.prepare(shardprep.open(out).recipe, out.parent / "photos", copy)
    assert (summary.samples, (copy / "photos").is_symlink()) == (50, True)
