"""Captions beside images, and class folders, wherever the files lie."""

import json
import os
import random
import shutil
import tarfile
import zipfile

import pytest

import shardprep
from shardprep.interface import Survey
from shardprep.recipes.base import image_files
from shardprep.sources.sidecars import pair_sidecars
from shardprep.storage import open_folder
from tests.commands import rejections
from tests.corpora import write_files
from tests.recipes.docs.pages import small_recipe
from tests.sources.test_hub import SMALL, png

CAPTIONED = {
    "a.b.png": 0,
    "a.b.txt": "ab",
    "a.c.png": 1,
    "a.cls": "7\n",
    "a.d/x.png": 2,
    "a.json": '{"n": 1}',
    "a.png": 3,
    "a.txt": "a\n",
    "cats/b.png": 4,
    "cats/b.png.txt": "b",
    "cats/c.caption": "c",
    "cats/c.png": 5,
    "README.txt": "About",
}
METADATA = {
    "a.b.png": {"folder": "", "caption": "ab"},
    "a.c.png": {"folder": ""},
    "a.d/x.png": {"folder": "a.d"},
    "a.png": {"folder": "", "caption": "a", "label": 7, "n": 1},
    "cats/b.png": {"folder": "cats", "caption": "b"},
    "cats/c.png": {"folder": "cats", "caption": "c"},
}


def lay_out(root, files):
    """A number is the seed of an image."""
    drawn = {name: png(seed) for name, seed in files.items() if isinstance(seed, int)}
    return write_files(root, files | drawn)


def metadata_of(out):
    return {each["__id__"]: each.get("metadata") for each in shardprep.open(out)}


@pytest.mark.parametrize("form", ["folder", "**/*.png", "**/*", "zip", "tar"])
def test_sidecars_and_folders_are_the_same_in_every_form(tmp_path, form):
    root = lay_out(tmp_path / "in", CAPTIONED)
    source = root if form == "folder" else root / form
    if form == "zip":
        source = shutil.make_archive(tmp_path / "in", "zip", root)
    elif form == "tar":
        with tarfile.open(source := tmp_path / "in.tar", "w") as tar:
            for name in sorted(CAPTIONED, key=lambda name: name[::-1]):
                tar.add(root / name, name)
    summary = shardprep.prepare(SMALL, source, tmp_path / "out")
    assert metadata_of(tmp_path / "out") == METADATA
    assert (summary.warnings, summary.passed_over) == ((), form in ("folder", "zip", "tar"))


@pytest.mark.parametrize("pattern", ["", "/**/*.png"])
def test_a_bucket_has_its_sidecars_too(tmp_path, bucket, pattern):
    root, folder = lay_out(tmp_path / "in", CAPTIONED), open_folder(f"{bucket}/in")
    for name in CAPTIONED:
        folder.write(name, (root / name).read_bytes())
    shardprep.prepare(SMALL, f"{bucket}/in{pattern}", tmp_path / "out")
    assert metadata_of(tmp_path / "out") == METADATA


def test_braces_out_of_order_find_their_sidecars(tmp_path):
    root = lay_out(tmp_path / "in", {"9.png": 0, "9.txt": "nine", "10.png": 1, "10.txt": "ten"})
    shardprep.prepare(SMALL, root / "{9..10}.png", tmp_path / "out")
    assert [each["caption"] for each in metadata_of(tmp_path / "out").values()] == ["nine", "ten"]


def test_pairing_a_stream_gives_what_looking_up_each_name_does():
    rng, steps = random.Random(0), ["a", "a-", "b", "cls", "k", "png", "txt", "z/a", "jpg", "json"]
    for _ in range(300):
        ends = rng.choices(["png", "jpg", "txt", "cls", "json"], k=40)
        names = {
            ".".join([*rng.choices(steps[: rng.randint(1, 10)], k=rng.randint(1, 3)), end])
            for end in ends
        }
        expected = {
            name: {
                kind: f"{stem}.{kind}"
                for stem in (name[:-4], name)
                for kind in ("txt", "cls", "json")
                if f"{stem}.{kind}" in names
            }
            for name in sorted(names)
            if name.endswith((".png", ".jpg"))
        }
        pairs = list(pair_sidecars(((name, None) for name in sorted(names)), image_files()))
        found = {file[0]: {k: each[0] for k, each in beside.items()} for file, beside in pairs}
        assert [each for each in found.items() if each[0] in expected] == list(expected.items())
        taken = {name for beside in expected.values() for name in beside.values()}
        assert sorted(file[0] for file, _ in pairs) == sorted(names - taken)


def test_pairing_holds_few_names_even_if_all_start_alike():
    names = (f"frame.{number:09}.{end}" for number in range(10**9) for end in ("png", "txt"))
    first = next(pair_sidecars(((name, None) for name in names), image_files()))
    assert first.sidecars["txt"][0] == "frame.000000000.txt"
    assert next(names) == "frame.000000001.txt"


def test_a_changed_sidecar_makes_another_job(tmp_path):
    root = lay_out(tmp_path / "in", {"a.png": 0, "a.txt": "cat"})
    shardprep.prepare(SMALL, root, tmp_path / "out")
    (root / "a.txt").write_text("dog")
    os.utime(root / "a.txt", (1, 1))
    with pytest.raises(shardprep.JobError, match=r"a\.txt has another modification time"):
        shardprep.prepare(SMALL, root, tmp_path / "out")


def test_a_caption_in_any_encoding_gives_the_clean_one(tmp_path):
    text, files = "café\r\nau lait\r\n", {}
    for codec in ("utf-16", "utf-8-sig", "cp1252"):
        files |= {f"{codec}.png": 0, f"{codec}.txt": text.encode(codec)}
    root, out = lay_out(tmp_path / "in", files), tmp_path / "out"
    shardprep.prepare(SMALL, root, out)
    assert "not UTF-8 at byte 3; name its encoding with --encoding" in rejections(out)[0]["reason"]
    with pytest.raises(shardprep.JobError, match="has changed"):
        shardprep.prepare(SMALL, root, out, encoding="cp1252")
    with pytest.raises(shardprep.OptionError, match="cp125x"):
        shardprep.prepare(SMALL, root, out, encoding="cp125x")
    shardprep.prepare(SMALL, root, out, encoding="cp1252", overwrite=True)
    assert [each["caption"] for each in metadata_of(out).values()] == ["café\nau lait"] * 3


def test_an_append_is_refused_only_if_text_would_be_lost(tmp_path):
    root, out = lay_out(tmp_path / "in", {"a.png": 0}), tmp_path / "out"
    shardprep.prepare(SMALL, root, out)
    summary = shardprep.prepare(SMALL, lay_out(root, {"cats/b.png": 1}), out, append=True)
    assert (metadata_of(out), summary.warnings) == ({"a.png": None, "cats/b.png": None}, ())
    with pytest.raises(shardprep.JobError, match=r"c\.png has a caption .* would be lost"):
        shardprep.prepare(SMALL, lay_out(root, {"c.png": 2, "c.txt": "c"}), out, append=True)
    shardprep.prepare(SMALL, root, out, overwrite=True)
    shardprep.prepare(SMALL, lay_out(tmp_path / "more", {"d.png": 3}), out, append=True)
    assert metadata_of(out)["d.png"] == {"folder": ""}


@pytest.mark.parametrize("packed", [False, True])
def test_a_split_is_a_folder_at_the_top(tmp_path, packed):
    source = lay_out(tmp_path / "in", {"train/cat/a.png": 0, "test/dog/b.png": 1})
    if packed:
        source = shutil.make_archive(source, "zip", source)
    assert shardprep.prepare(SMALL, source, tmp_path / "all").samples == 2
    shardprep.prepare(SMALL, source, tmp_path / "test", split="test")
    assert metadata_of(tmp_path / "test") == {"test/dog/b.png": {"folder": "dog"}}
    with pytest.raises(shardprep.OptionError, match="has no folder dev at its top"):
        shardprep.prepare(SMALL, source, tmp_path / "dev", split="dev")


def test_docs_takes_captions_as_text_and_rejects_only_pages_without_an_answer(tmp_path):
    files = {"a.png": 0, "b.png": 1, "b.txt": "bee", "forms/c.png": 2, "forms/c.json": '{"n": 1}'}
    root, recipe = lay_out(tmp_path / "in", files), small_recipe(tmp_path)
    shardprep.prepare(recipe, root, tmp_path / "out")
    assert [(each["text"], each["metadata"]) for each in shardprep.open(tmp_path / "out")] == [
        ("<image>", {"folder": ""}),
        ("bee", {"folder": ""}),
        ("<image>", {"folder": "forms", "n": 1}),
    ]
    summary = shardprep.prepare(recipe, root, tmp_path / "answered", answer="text")
    assert (summary.samples, summary.rejected) == (1, 2)


@pytest.mark.parametrize("pattern", ["", "*.png"])
def test_unused_text_is_named_in_one_warning_whose_fix_works(tmp_path, pattern):
    files = {"a.png": 0, "b.txt": "lost", "LICENSE.txt": "", "z.csv": "file,text\na.png,found\n"}
    root = lay_out(tmp_path / "in", files)
    [warning] = shardprep.prepare(SMALL, root / pattern, tmp_path / "out").warnings
    assert warning.startswith("text beside the images is not read: b.txt, z.csv.\n")
    assert f"give it as the source: {root / 'z.csv'}." in warning
    shardprep.prepare(SMALL, root / "z.csv", tmp_path / "fixed")
    assert metadata_of(tmp_path / "fixed") == {"0": {"caption": "found"}}


def test_a_table_in_an_archive_is_named_and_those_of_img2dataset_are_not(tmp_path):
    root = lay_out(tmp_path / "in", {"00000.parquet": "", "00000_stats.json": "{}"})
    with tarfile.open(root / "00000.tar", "w") as tar:
        tar.add(lay_out(tmp_path, {"0.png": 0}) / "0.png", "000000000.png")
    assert shardprep.prepare(SMALL, root, tmp_path / "quiet").warnings == ()
    with zipfile.ZipFile(root / "more.zip", "w") as packed:
        packed.writestr("a.png", png(0))
        packed.writestr("metadata.jsonl", json.dumps({"file_name": "a.png"}))
    [warning] = shardprep.prepare(SMALL, root, tmp_path / "out").warnings
    assert "not read: more.zip/metadata.jsonl.\nTo use a table in an archive" in warning


@pytest.mark.parametrize("packed", [False, True])
def test_a_released_dataset_goes_on_without_sidecars_and_says_so(tmp_path, packed):
    source = lay_out(tmp_path / "in", {"cats/a.png": 0, "cats/a.txt": "a"})
    if packed:
        source = shutil.make_archive(source, "zip", source)
    survey = Survey(dataset_facts={"scores": False, "metadata": False})
    [item] = SMALL.scan(str(source), survey)
    assert (len(item.files), survey.facts, survey.passed_over) == (1, survey.dataset_facts, 1)
    assert "sidecars" not in str(item.payload)
    assert "folder" not in str(item.payload)
    [warning] = survey.warnings
    assert "not read: cats/a.txt." in warning
    assert "--overwrite" in warning


def test_a_job_that_replaces_another_takes_no_fact_from_it(tmp_path):
    survey = Survey(dataset_facts={"source_version": 2, "metadata": False, "folders": False})
    list(SMALL.scan(str(lay_out(tmp_path, {"cats/a.png": 0})), survey))
    assert (survey.facts["metadata"], survey.facts["folders"]) == (True, True)
