import json
import zipfile

import pytest
from PIL import Image

import shardprep
from tests.archives import files_in, jpeg, prepared, shards_of, write_tar, write_zip
from tests.corpora import write_photos
from tests.recipes.docs.pages import small_recipe
from tests.recipes.patches.frames import write_frames

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


@pytest.fixture
def photos(tmp_path):
    write_photos(folder := tmp_path / "photos", 5)
    others = {"notes.txt": b"x", ".hidden/a.jpg": jpeg(1), "é" * 60 + ".jpg": jpeg(2)}
    for name, data in {**others, "no-extension": jpeg(3), "LICENSE": b"x", "z.jpg": b"?"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize("method", [None, *METHODS])
def test_an_archive_gives_what_its_unpacked_folder_gives(photos, tmp_path, method):
    if method is None:
        members = {f"./{name}": data for name, data in files_in(photos).items()}
        archive = write_tar(tmp_path / "a.tar", members)
    else:
        archive = write_zip(tmp_path / "a.zip", files_in(photos), method)
    samples, rejected = prepared(archive, tmp_path / "packed")
    assert rejected == prepared(photos, tmp_path / "loose")[1]
    assert (len(samples), list(rejected)) == (7, ["z.jpg"])
    assert shards_of(tmp_path / "packed") == shards_of(tmp_path / "loose")


def test_several_archives_put_their_paths_before_the_ids(tmp_path):
    root = tmp_path / "in [1]"
    write_zip(root / "a.zip", {"y.jpg": jpeg(0), "x.jpg": jpeg(1)})
    write_tar(root / "sub/c.tar", {"x.jpg": jpeg(2)})
    (root / "b.jpg").write_bytes(jpeg(3))
    ids = ["a.zip/x.jpg", "a.zip/y.jpg", "b.jpg", "sub/c.tar/x.jpg"]
    assert list(prepared(root, tmp_path / "all")[0]) == ids
    assert list(prepared(root / "**/*.tar", tmp_path / "tars")[0]) == ids[3:]
    samples, rejected = prepared(root / "{sub,a.zip,*.zip,d.tar}", tmp_path / "some")
    assert list(samples) == [ids[3], *ids[:2]]
    assert rejected == {"d.tar": "the file does not exist"}


def test_a_dataset_inside_the_source_is_no_input(photos, tmp_path):
    first = prepared(photos, photos / "earlier")
    write_tar(photos / "shard-000000.tar", {"000000_000000.jpg": jpeg(0)})
    samples, rejected = prepared(photos, photos / "out")
    assert samples.keys() - first[0].keys() == {"shard-000000.tar/000000_000000.jpg"}
    assert rejected == first[1]


def test_the_data_root_may_be_an_archive(photos, tmp_path):
    paths = ["class-1\\0001.jpg", "./no-extension", "absent.jpg", "notes.txt", "class-0/0000.jpg"]
    rows = [{"image_path": path, "spans": number} for number, path in enumerate(paths)]
    (manifest := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    roots = {"loose": photos, "packed": write_zip(tmp_path / "a.zip", files_in(photos))}
    loose, packed = (
        prepared(manifest, tmp_path / name, shardprep.Naflex(max_patches=4, data_root=root))
        for name, root in roots.items()
    )
    assert (list(packed[0]), packed[1]) == (["0", "1", "4"], loose[1])
    assert shards_of(tmp_path / "packed") == shards_of(tmp_path / "loose")


def test_docs_finds_the_pages_of_members(photos, tmp_path):
    first, *rest = (Image.new("L", (72, 144), shade) for shade in (0, 128, 255))
    for name in ("a.tif", "b.pdf"):
        first.save(photos / name, save_all=True, append_images=rest)
    (photos / "c.pdf").write_bytes(b"%PDF-1.4 and no more")
    recipe, archive = small_recipe(tmp_path), write_zip(tmp_path / "a.zip", files_in(photos))
    samples, rejected = prepared(archive, tmp_path / "packed", recipe)
    assert {"a.tif#page=3", "b.pdf#page=3"} < samples.keys()
    assert rejected == prepared(photos, tmp_path / "loose", recipe)[1]
    assert shards_of(tmp_path / "packed") == shards_of(tmp_path / "loose")


@pytest.mark.parametrize("top", ["", "clip/"])
def test_patches_reads_aligned_folders_in_an_archive(tmp_path, top):
    frames = write_frames(tmp_path / "frames", [(40, 40), (50, 40), (40, 50)])
    (frames / "input/1.png").rename(frames / "input/1.apng")
    (frames / "mask/2.png").unlink()
    members = {top + name: data for name, data in files_in(frames).items()}
    recipe, archive = shardprep.Patches(patch_size=8, jitter=2), tmp_path / "in/a.tar"
    samples, rejected = prepared(write_tar(archive, members), tmp_path / "packed", recipe)
    assert rejected == {"target/2.png": "mask/2.png: the file does not exist"}
    assert rejected == prepared(frames, tmp_path / "loose", recipe)[1]
    assert shards_of(tmp_path / "packed") == shards_of(tmp_path / "loose")
    write_zip(tmp_path / "in/b.zip", members)
    (tmp_path / "in/c.zip").write_bytes(b"PK")
    samples, rejected = prepared(tmp_path / "in", tmp_path / "both", recipe)
    frames = {f"{name}/{number}.png" for name in ("a.tar", "b.zip") for number in (0, 1)}
    assert {sample["frame"] for sample in samples.values()} == frames
    assert list(rejected) == ["a.tar/target/2.png", "b.zip/target/2.png", "c.zip"]
