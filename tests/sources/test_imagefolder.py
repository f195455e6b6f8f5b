"""Folders with `metadata` tables, compared with what Hugging Face's `datasets` reads of them."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardprep
from shardprep.sources import detect
from shardprep.sources.layouts import metadata
from tests.sources.test_hub import SMALL, assert_reads_as, png
from tests.sources.test_sidecars import lay_out, metadata_of


def describe(folder, seeds, form="jsonl", column="file_name", below=""):
    names = [f"{below}{seed}.png" for seed in seeds]
    lay_out(folder, dict(zip(names, seeds, strict=True)))
    rows = [{column: name, "text": f"photo {n}"} for name, n in zip(names, seeds, strict=True)]
    path = folder / f"metadata.{form}"
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif form == "csv":
        path.write_text(
            "".join(f"{','.join(each)}\n" for each in [rows[0], *map(dict.values, rows)])
        )
    else:
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def loaded(root, split):
    cache = str(root.parent / "cache")
    return datasets.load_dataset("imagefolder", data_dir=str(root), split=split, cache_dir=cache)


@pytest.mark.parametrize(
    ("form", "column"),
    [("jsonl", "file_name"), ("csv", "image_file_name"), ("parquet", "file_name")],
)
def test_a_split_is_read_as_datasets_reads_it(tmp_path, form, column):
    root = tmp_path / "in"
    describe(root / "train", [2, 0, 1], form, column, "images/")
    describe(root / "test", [3], form, column)
    [warning] = shardprep.prepare(SMALL, root, tmp_path / "a").warnings
    assert "left: test" in warning
    assert_reads_as(tmp_path / "a", loaded(root, "train"))
    shardprep.prepare(SMALL, root, tmp_path / "b", split="test")
    assert_reads_as(tmp_path / "b", loaded(root, "test"))


def twin(*seeds):
    return [{"image": png(seed), "text": f"photo {seed}"} for seed in seeds]


def test_nested_tables_are_one_source_and_unnamed_images_are_counted(tmp_path):
    root = lay_out(tmp_path / "in", {"b/stray.png": 9, "b/stray.txt": "words"})
    describe(root / "a", [0, 1])
    describe(root / "b/c", [2])
    text, unnamed = shardprep.prepare(SMALL, root, tmp_path / "out").warnings
    assert_reads_as(tmp_path / "out", twin(0, 1, 2))
    assert "not read: b/stray.txt." in text
    assert unnamed.startswith(f"no row names 1 of the images in {root}, such as b/stray.png")


def test_a_table_is_found_behind_many_images(tmp_path, monkeypatch):
    monkeypatch.setattr(detect, "_FILES_GLANCED_AT", 2)
    monkeypatch.setattr(metadata, "_FEWEST_OF_A_GLANCE", 2)
    describe(tmp_path / "in/data", [0, 1, 2])
    assert shardprep.prepare(SMALL, tmp_path / "in", tmp_path / "out").warnings == ()
    assert_reads_as(tmp_path / "out", twin(0, 1, 2))


def test_a_table_above_the_splits_gives_the_rows_of_one(tmp_path):
    rows = [
        {"file_names": ["test/a.png"], "id": "a"},
        {"file_names": ["train/b.png"] * 2, "id": "b"},
    ]
    files = {"test/a.png": 0, "train/b.png": 1, "metadata.jsonl": "\n".join(map(json.dumps, rows))}
    shardprep.prepare(SMALL, lay_out(tmp_path / "in", files), tmp_path / "out")
    assert list(metadata_of(tmp_path / "out")) == ["b#0", "b#1"]


def test_a_table_without_file_names_is_named_and_two_tables_are_refused(tmp_path):
    root = lay_out(tmp_path / "in", {"a.png": 0, "metadata.csv": "key,age\na,3\n"})
    [warning] = shardprep.prepare(SMALL, root, tmp_path / "plain").warnings
    assert "not read: metadata.csv." in warning
    describe(root, [1], "csv")
    describe(root, [1], "jsonl")
    with pytest.raises(shardprep.SourceError, match=r"both metadata\.csv and metadata\.jsonl"):
        shardprep.prepare(SMALL, root, tmp_path / "out")


class Sizes(shardprep.RowRecipe):
    name = "imagefolder-sizes"

    def encode(self, row):
        return {"size": len(row["image"]), "text": row["text"]}


def test_a_recipe_of_ones_own_gets_each_row_with_its_file(tmp_path):
    describe(tmp_path / "in/train", [1, 0])
    shardprep.prepare(Sizes(), tmp_path / "in", tmp_path / "out")
    found = [(each["size"], each["text"]) for each in shardprep.open(tmp_path / "out")]
    assert found == [(len(png(seed)), f"photo {seed}") for seed in (1, 0)]
