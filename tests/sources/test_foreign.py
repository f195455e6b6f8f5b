"""A source that is not read is named for what it is."""

import pytest

import shardprep
from tests.sources.test_hub import SMALL, corpus, write
from tests.sources.test_sidecars import lay_out

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("data.mdb", b"\0", "is an LMDB database"),
        ("c-train.tfrecord-00000-of-00002", b"\0", "is a TFRecord file"),
        ("shard.00000.mds.zstd", b"\0", "is a shard of MosaicML's MDS"),
        ("train.parquet", POINTER, "is a Git LFS pointer(?s:.*)git lfs pull"),
        ("train.csv", POINTER, "is a Git LFS pointer"),
    ],
    ids=["lmdb", "tfrecord", "mds", "parquet", "csv"],
)
def test_another_format_is_named(tmp_path, whole_folder, name, content, said):
    root = lay_out(tmp_path / "in", {name: content})
    with pytest.raises(shardprep.SourceError, match=said):
        shardprep.prepare(SMALL, root if whole_folder else root / name, tmp_path / "out")


def test_a_pointer_among_fetched_files_is_named(tmp_path):
    write(corpus(range(1)), lay_out(tmp_path / "in", {"b.parquet": POINTER}) / "a.parquet")
    with pytest.raises(shardprep.SourceError, match=r"b\.parquet is a Git LFS pointer"):
        shardprep.prepare(SMALL, tmp_path / "in", tmp_path / "out")


def test_a_hub_name_is_told_from_a_mistyped_path(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out(tmp_path, {"photos/a.png": 0}))
    with pytest.raises(shardprep.SourceError, match="give hf://datasets/user/corpus to read"):
        shardprep.prepare(SMALL, "user/corpus", "out")
    for mistyped in ("photos/cats", "tables/train.csv"):
        with pytest.raises(shardprep.SourceError, match=r"does not exist\.\nCheck the path\.$"):
            shardprep.prepare(SMALL, mistyped, "out")
