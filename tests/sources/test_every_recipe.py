"""What one recipe can read, all can."""

import csv
import json
import zipfile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardprep
from shardprep.interface import Survey
from shardprep.sources.model import LARGE_FILE
from shardprep.sources.reading import RowEncoder
from tests.archives import write_tar
from tests.commands import rejections
from tests.recipes.docs.pages import small_recipe

NAMES = ["a.png", "b.png", "c.png"]


def write_table(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=1))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return path


@pytest.fixture
def frames(tmp_path):
    random = np.random.default_rng(0)
    for folder in ("input", "target", "mask"):
        (tmp_path / "frames" / folder).mkdir(parents=True)
        for name in NAMES:
            pixels = random.integers(0, 256, (50, 90, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / "frames" / folder / name)
    return tmp_path / "frames"


def values_of(out, key):
    return [sample[key].tolist() for sample in shardprep.open(out)]


@pytest.mark.parametrize("table", ["rows.csv", "rows.json", "rows.parquet"])
@pytest.mark.parametrize("name", ["naflex", "docs"])
def test_an_image_recipe_takes_every_kind_of_table(tmp_path, frames, name, table):
    docs = name == "docs"
    recipe, key = (small_recipe(tmp_path), "pixel_values") if docs else ("naflex", "patches")
    rows = [{"image_path": f"input/{each}"} for each in NAMES]
    shardprep.prepare(recipe, frames / "input", tmp_path / "folder")
    shardprep.prepare(recipe, write_table(frames / table, rows), tmp_path / "table")
    assert values_of(tmp_path / "table", key) == values_of(tmp_path / "folder", key)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("table", ["rows.csv", "rows.json", "rows.parquet"])
def test_a_manifest_of_frames_gives_the_patches_of_their_folders(tmp_path, frames, table, packed):
    rows = [
        {"id": name, **{each: f"{each}/{name}" for each in ("input", "target", "mask")}}
        for name in NAMES
    ]
    root = frames
    if packed:
        root = tmp_path / "frames.tar"
        write_tar(root, {str(p.relative_to(frames)): p.read_bytes() for p in frames.glob("*/*")})
    shardprep.prepare("patches", frames, tmp_path / "folders")
    shardprep.prepare(
        "patches", write_table(tmp_path / table, rows), tmp_path / "t", data_root=root
    )
    shard = "shard-000000.tar"
    assert (tmp_path / "t" / shard).read_bytes() == (tmp_path / "folders" / shard).read_bytes()


def test_a_frame_without_the_mask_that_others_have_is_rejected(tmp_path, frames):
    rows = [{"input": f"input/{n}", "target": f"target/{n}", "mask": f"mask/{n}"} for n in NAMES]
    rows[0]["mask"] = ""
    shardprep.prepare("patches", write_table(frames / "rows.csv", rows), tmp_path / "out")
    assert rejections(tmp_path / "out") == [
        {"source": "rows.csv line 2", "reason": "no value for mask"}
    ]
    assert "mask" in shardprep.open(tmp_path / "out")[0]


def test_a_manifest_without_targets_names_the_column(tmp_path, frames):
    table = write_table(frames / "rows.csv", [{"input": "input/a.png", "output": "target/a.png"}])
    with pytest.raises(shardprep.SourceError, match='no header has the column "target"'):
        shardprep.prepare("patches", table, tmp_path / "out")
    shardprep.prepare("patches", table, tmp_path / "out", target_folder="output")
    assert shardprep.open(tmp_path / "out").names()[:2] == ("input", "target")


def test_one_column_can_give_two_fields_and_the_ids(tmp_path, frames):
    table = write_table(frames / "rows.json", [{"id": "input/a.png", "mask": None}])
    shardprep.prepare("patches", table, tmp_path / "out", input_folder="id", target_folder="id")
    sample = shardprep.open(tmp_path / "out")[0]
    assert sample["frame"] == "input/a.png"
    assert sample["input"].equal(sample["target"])


def test_a_large_sidecar_at_a_url_is_not_taken_for_an_image(tmp_path, frames):
    caption = "x" * (LARGE_FILE + 1)
    members = {"a.png": (frames / "input/a.png").read_bytes(), "a.txt": caption.encode()}
    write_tar(tmp_path / "shard.tar", members)
    url = f"memory://{tmp_path.name}/shard.tar"
    fsspec.filesystem("memory").pipe(url, (tmp_path / "shard.tar").read_bytes())
    try:
        source = shardprep.Naflex().open_source(url)
        (row,) = source.rows(Survey())
        encoder, item = RowEncoder(source, list), row.as_input(0)
        encoder.prefetch([item])
        assert encoder.open(item).sidecars() == {"txt": caption}
    finally:
        fsspec.filesystem("memory").rm(url)


class Letters(shardprep.FileRecipe):
    name = "letters-from-anywhere"
    suffixes = (".txt",)

    def encode(self, data):
        return {"text": data.decode()}


def texts_of(source, out):
    shardprep.prepare(Letters, source, out)
    return {sample["__id__"]: sample["text"] for sample in shardprep.open(out)}


def test_an_own_recipe_reads_archives_and_patterns(tmp_path):
    (packed := tmp_path / "packed").mkdir()
    write_tar(packed / "1.tar", {"a.txt": b"one", "a.json": b"{}"})
    with zipfile.ZipFile(packed / "2.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("b.txt", "two")
    both = {"1.tar/a.txt": "one", "2.zip/b.txt": "two"}
    assert texts_of(packed / "1.tar", tmp_path / "one") == {"a.txt": "one"}
    assert texts_of(packed, tmp_path / "folder") == both
    assert texts_of(packed / "{1.tar,*.zip}", tmp_path / "pattern") == both


def test_an_own_recipe_passes_over_archives_beside_its_files(tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_tar(folder / "backup.tar", {"a.txt": b"old"})
    (folder / "a.txt").write_text("new")
    assert texts_of(folder, tmp_path / "out") == {"a.txt": "new"}
