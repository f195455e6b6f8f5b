"""Corpora as Hugging Face's `datasets` writes them, compared with what it reads back."""

import io
import shutil

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardprep
from shardprep.storage import open_folder
from shardprep.write import plan as planning
from tests.commands import contents, prep, rejections
from tests.recipes.docs.pages import small_recipe

SMALL = shardprep.Naflex(patch_size=4, max_patches=16)


def png(seed, size=(20, 12)):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def cell(seed):
    return {"bytes": png(seed), "path": f"{seed}.png"}


def corpus(seeds, **columns):
    rows = {"image": list(map(cell, seeds)), "text": [f"photo {seed}" for seed in seeds]}
    return datasets.Dataset.from_dict(rows | columns).cast_column("image", datasets.Image())


def write(data, path, group_rows=3):
    path.parent.mkdir(parents=True, exist_ok=True)
    data.to_parquet(path, batch_size=group_rows)
    return path


def assert_reads_as(out, data, ids=None):
    samples = list(shardprep.open(out))
    assert [each["__id__"] for each in samples] == (ids or list(map(str, range(len(data)))))
    for sample, row in zip(samples, data, strict=True):
        assert sample["patches"].equal(SMALL.preprocess(row["image"])["patches"])
        assert sample["metadata"]["caption"] == row["text"]


@pytest.fixture
def repository(tmp_path):
    root = tmp_path / "repo"
    write(corpus(range(5)), root / "data/train-00000-of-00002.parquet")
    write(corpus(range(5, 9)), root / "data/train-00001-of-00002.parquet")
    write(corpus(range(20, 22)), root / "data/test-00000-of-00001.parquet")
    (root / "README.md").write_text("# A corpus")
    (root / "banner.png").write_bytes(png(99))
    return root


def test_a_repository_gives_its_train_split_and_says_which_are_left(tmp_path, repository):
    small = ["--patch-size", 4, "--max-patches", 16]
    said = prep("naflex", repository, "-o", tmp_path / "train", *small).stderr
    assert "left: test" in said
    assert_reads_as(tmp_path / "train", corpus(range(9)))
    prep("naflex", repository, "-o", tmp_path / "test", "--split", "test", *small)
    assert_reads_as(tmp_path / "test", corpus(range(20, 22)))
    refused = prep("naflex", repository, "-o", tmp_path / "x", "--split", "dev", status=2)
    assert "has no split dev; it has test, train" in refused.stderr


def test_json_beside_parquet_is_named(tmp_path, repository):
    (repository / "data/train-captions.json").write_text("[]")
    said = prep("naflex", repository, "-o", tmp_path / "out").stderr
    assert "train-captions.json" in said
    assert "went unread" in said


def test_a_file_and_a_pattern_are_read_whole(tmp_path, repository):
    shardprep.prepare(SMALL, repository / "data/test-00000-of-00001.parquet", tmp_path / "file")
    assert_reads_as(tmp_path / "file", corpus(range(20, 22)))
    shardprep.prepare(SMALL, repository / "data/*.parquet", tmp_path / "all")
    assert_reads_as(tmp_path / "all", corpus([20, 21, *range(9)]))


def test_configurations_are_not_joined_unasked(tmp_path):
    for name in ("all", "clean"):
        write(corpus(range(2)), tmp_path / f"repo/{name}/train-00000-of-00001.parquet")
    with pytest.raises(shardprep.SourceError, match="several folders, such as all and clean"):
        shardprep.prepare(SMALL, tmp_path / "repo", tmp_path / "out")


def test_a_saved_dataset_is_read_with_or_without_splits(tmp_path):
    splits = {"train": corpus(range(7)), "validation": corpus(range(7, 9))}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved", num_shards={"train": 2})
    shardprep.prepare(SMALL, tmp_path / "saved", tmp_path / "train")
    assert_reads_as(tmp_path / "train", datasets.load_from_disk(tmp_path / "saved")["train"])
    shardprep.prepare(SMALL, tmp_path / "saved/validation", tmp_path / "validation")
    assert_reads_as(tmp_path / "validation", splits["validation"])


def test_a_row_keeps_its_id_score_and_other_columns(tmp_path):
    data = corpus(range(4), id=["a", "b", "a", None], score=[0.5, 1, 2, 3], tags=[["x"]] * 4)
    shardprep.prepare(SMALL, write(data, tmp_path / "t.parquet", 2), tmp_path / "out")
    samples = list(shardprep.open(tmp_path / "out"))
    assert [(each["__id__"], each["score"]) for each in samples] == [("a", 0.5), ("b", 1), ("3", 3)]
    assert samples[1]["metadata"] == {"caption": "photo 1", "tags": ["x"]}
    reason = "its id 'a' is already that of t.parquet row 1"
    assert rejections(tmp_path / "out") == [{"source": "t.parquet row 3", "reason": reason}]


def test_a_bad_cell_costs_only_its_row(tmp_path):
    (tmp_path / "beside.png").write_bytes(png(1))
    cells = [cell(0), None, {"bytes": b"<html>", "path": "x.jpg"}]
    cells += [{"bytes": None, "path": name} for name in ("beside.png", "gone.png")]
    pq.write_table(pa.table({"picture": cells}), tmp_path / "t.parquet")
    shardprep.prepare(SMALL, tmp_path / "t.parquet", tmp_path / "out")
    data = shardprep.open(tmp_path / "out")
    assert list(data.ids()) == ["0", "3"]
    assert data["3"]["patches"].equal(SMALL.preprocess(png(1))["patches"])
    assert [tuple(each.values()) for each in rejections(tmp_path / "out")] == [
        ("t.parquet row 2", "no value for picture"),
        ("t.parquet row 3", "x.jpg: the file is an HTML page, not an image"),
        ("t.parquet row 5", "gone.png: the file does not exist"),
    ]


@pytest.mark.parametrize("embedded", [True, False])
def test_several_images_in_a_row_are_a_sample_each(tmp_path, embedded):
    for seed in range(3):
        (tmp_path / f"{seed}.png").write_bytes(png(seed))
    each = cell if embedded else "{}.png".format
    rows = {"images": [[each(0), each(1)], [each(2)]], "caption": ["two", "one"]}
    pq.write_table(pa.table(rows), tmp_path / "t.parquet")
    shardprep.prepare(SMALL, tmp_path / "t.parquet", tmp_path / "out")
    twin = [{"image": png(seed), "text": text} for seed, text in enumerate(["two", "two", "one"])]
    assert_reads_as(tmp_path / "out", twin, ["0#0", "0#1", "1"])


def test_two_columns_that_could_play_a_role_get_a_message(tmp_path):
    rows = {"left": [cell(0)], "right": [cell(1)], "alt": ["words"], "caption": ["others"]}
    pq.write_table(pa.table(rows), tmp_path / "t.parquet")
    with pytest.raises(shardprep.SourceError, match=r'"left", "right"\.\n.*--columns image=left'):
        shardprep.prepare(SMALL, tmp_path / "t.parquet", tmp_path / "out")
    columns = {"image": "right", "text": "alt"}
    summary = shardprep.prepare(SMALL, tmp_path / "t.parquet", tmp_path / "out", columns=columns)
    assert_reads_as(tmp_path / "out", [{"image": png(1), "text": "words"}])
    assert shardprep.open(tmp_path / "out")[0]["metadata"]["caption_original"] == "others"
    assert '"left"' in summary.warnings[0]


@pytest.mark.parametrize(
    ("header", "columns"),
    [("file_name,text", None), ("photo;sentence", None), ("a\tb", "image=a,text=b")],
)
def test_several_tables_of_paths_are_one_source(tmp_path, header, columns):
    delimiter = next(each for each in ",;\t" if each in header)
    for seed in range(2):
        (folder := tmp_path / "in" / str(seed)).mkdir(parents=True)
        (folder / "x.png").write_bytes(png(seed))
        (folder / "rows.csv").write_text(f"A title\n{header}\nx.png{delimiter}photo {seed}\n")
    shardprep.prepare(SMALL, tmp_path / "in/*/rows.csv", tmp_path / "out", columns=columns)
    assert_reads_as(tmp_path / "out", corpus(range(2)))


def test_parts_and_a_limit_cut_no_row_twice(tmp_path, repository):
    shardprep.prepare(SMALL, repository, tmp_path / "whole", shard_size=3000)
    for part in ("1/2", "0/2"):
        shardprep.prepare(SMALL, repository, tmp_path / "parts", shard_size=3000, part=part)
    shardprep.merge(tmp_path / "parts")
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")
    assert shardprep.info(tmp_path / "whole")["shards"] > 4  # More than its row groups.
    shardprep.prepare(SMALL, repository, tmp_path / "some", limit=4)
    assert_reads_as(tmp_path / "some", corpus(range(4)))


def test_a_shard_holds_whole_row_groups_and_is_rebuilt_alike(tmp_path, repository):
    out = tmp_path / "out"
    shardprep.prepare(SMALL, repository, out, shard_size=8000)
    bounds = planning.read_plan(open_folder(out)).bounds.tolist()
    assert len(bounds) > 2
    assert set(bounds) <= {0, 3, 5, 8, 9}
    before = contents(out)
    (out / "shard-000001.tar").unlink()
    assert shardprep.prepare(SMALL, repository, out, shard_size=8000).shards_built == 1
    assert contents(out) == before


def test_an_append_adds_new_files_whatever_the_old_ones_are_called(tmp_path, repository):
    out, data = tmp_path / "out", repository / "data"
    shardprep.prepare(SMALL, repository, out)
    for number in range(2):
        name = f"train-0000{number}-of-0000"
        shutil.move(data / f"{name}2.parquet", data / f"{name}3.parquet")
    write(corpus(range(9, 11)), data / "train-00002-of-00003.parquet")
    assert shardprep.prepare(SMALL, repository, out, append=True).added == 2
    assert_reads_as(out, corpus(range(11)))
    write(corpus(range(9, 12)), data / "train-00002-of-00003.parquet")
    with pytest.raises(shardprep.SourceError, match="no id to tell which are new"):
        shardprep.prepare(SMALL, repository, out, append=True)


@pytest.mark.parametrize("names", [("00001", "00002"), ("00001-0a1b2c3d", "00001-4e5f6a7b")])
def test_an_append_does_not_repeat_the_rows_of_a_repository_that_was_cut_anew(tmp_path, names):
    old, new = (tmp_path / f"in/train-00000-of-{name}.parquet" for name in names)
    shardprep.prepare(SMALL, write(corpus(range(2)), old).parent, tmp_path / "out")
    old.unlink()
    with pytest.raises(shardprep.SourceError, match=f"is not the {old.name} that"):
        shardprep.prepare(SMALL, write(corpus(range(3)), new).parent, tmp_path / "out", append=True)


def test_docs_takes_every_page_in_a_cell_and_keeps_other_columns(tmp_path):
    pages = [Image.open(io.BytesIO(png(seed))) for seed in range(2)]
    pages[0].save(tiff := io.BytesIO(), "TIFF", save_all=True, append_images=pages[1:])
    cells = [{"bytes": tiff.getvalue(), "path": None}, cell(2)]
    pq.write_table(pa.table({"image": cells, "text": ["a", "b"], "n": [1, 2]}), tmp_path / "t.pq")
    shardprep.prepare(recipe := small_recipe(tmp_path), tmp_path / "t.pq", tmp_path / "out")
    samples = list(shardprep.open(tmp_path / "out"))
    assert [each["__id__"] for each in samples] == ["0#page=1", "0#page=2", "1"]
    assert [(each["text"], each["metadata"]) for each in samples[1:]] == [
        ("a", {"n": 1}),
        ("b", {"n": 2}),
    ]
    for seed, sample in enumerate(samples):
        assert sample["pixel_values"].equal(recipe.preprocess(png(seed))["pixel_values"])


def test_patches_come_from_two_columns_of_images(tmp_path):
    frames = {name: png(seed, (90, 50)) for seed, name in enumerate(["input", "target"])}
    for name, data in frames.items():
        (tmp_path / "in" / name).mkdir(parents=True)
        (tmp_path / "in" / name / "a.png").write_bytes(data)
    rows = {name: [{"bytes": data, "path": None}] for name, data in frames.items()}
    pq.write_table(pa.table(rows | {"id": ["a.png"]}), tmp_path / "t.parquet")
    shards = []
    for source in ("in", "t.parquet"):
        shardprep.prepare("patches", tmp_path / source, out := tmp_path / f"{source}.out")
        shards.append((out / "shard-000000.tar").read_bytes())
    assert shards[0] == shards[1]


def test_a_bucket_gives_the_shards_that_a_disk_does(tmp_path, repository, bucket):
    folder = open_folder(f"{bucket}/repo")
    for path in repository.rglob("*.*"):
        folder.write(path.relative_to(repository).as_posix(), path.read_bytes())
    shardprep.prepare(SMALL, repository, tmp_path / "disk")
    shardprep.prepare(SMALL, f"{bucket}/repo", tmp_path / "bucket")
    shard = "shard-000000.tar"
    assert (tmp_path / "bucket" / shard).read_bytes() == (tmp_path / "disk" / shard).read_bytes()
