"""COCO's captions, with the images in each of the places where people keep them."""

import json
import shutil

import pytest

import shardprep
from shardprep.sources.layouts import coco
from shardprep.storage import open_folder
from tests.commands import prep, rejections
from tests.recipes.docs.pages import small_recipe
from tests.sources.test_hub import SMALL, png
from tests.sources.test_sidecars import lay_out

CAPTIONS = {7: ["A cat.", "A cat on a mat. "], 3: ["A dog."]}
FILE = "annotations/captions_val2017.json"


def annotations(captions=CAPTIONS, **instead):
    images = [{"file_name": f"{image:012}.png", "width": 20, "id": image} for image in captions]
    listed = [
        {"image_id": image, "caption": each} for image in captions for each in captions[image]
    ]
    return json.dumps({"info": {}, "images": images, "annotations": listed} | instead)


def corpus(root, images="val2017"):
    return lay_out(root, {FILE: annotations()} | {f"{images}/{n:012}.png": n for n in CAPTIONS})


def assert_captioned(out):
    samples = list(shardprep.open(out))
    assert [each["__id__"] for each in samples] == ["7", "3"]
    for sample, (image, captions) in zip(samples, CAPTIONS.items(), strict=True):
        assert sample["metadata"] == {"width": 20, "caption": captions}
        assert sample["patches"].equal(SMALL.preprocess(png(image))["patches"])


@pytest.mark.parametrize("source", [FILE, "", "annotations"])
@pytest.mark.parametrize("place", ["val2017", "images/val2017", "zip"])
def test_each_image_has_its_id_and_all_its_captions(tmp_path, source, place):
    root = corpus(tmp_path / "coco", place.replace("zip", "val2017"))
    if place == "zip":
        shutil.make_archive(root / "val2017", "zip", root, "val2017")
        shutil.rmtree(root / "val2017")
    assert shardprep.prepare(SMALL, root / source, tmp_path / "out").warnings == ()
    assert_captioned(tmp_path / "out")


@pytest.mark.parametrize("data_root", ["far", "far/val2017", "far.zip"])
def test_images_that_are_elsewhere_are_asked_for(tmp_path, data_root):
    root = corpus(tmp_path / "coco", "../far/val2017")
    shutil.make_archive(tmp_path / "far", "zip", tmp_path / "far")
    with pytest.raises(shardprep.SourceError, match=r"not in a folder val2017 .*\n.*--data-root"):
        shardprep.prepare(SMALL, root / FILE, tmp_path / "out")
    shardprep.prepare(SMALL, root / FILE, tmp_path / "out", data_root=tmp_path / data_root)
    assert_captioned(tmp_path / "out")


def test_a_bucket_is_searched_as_a_disk_is(tmp_path, bucket):
    root, folder = corpus(tmp_path / "coco"), open_folder(f"{bucket}/coco")
    for path in root.rglob("*.*"):
        folder.write(path.relative_to(root).as_posix(), path.read_bytes())
    shardprep.prepare(SMALL, f"{bucket}/coco/{FILE}", tmp_path / "out")
    assert_captioned(tmp_path / "out")


def test_a_root_folder_gives_one_split_and_says_what_it_lacks(tmp_path):
    stray = [{"image_id": 9, "caption": "Lost."}, {"image_id": 1, "caption": "One."}]
    train = annotations({1: [], 2: []}, annotations=stray)
    files = {"annotations/captions_train2017.json": train, f"train2017/{1:012}.png": 1}
    root = lay_out(corpus(tmp_path / "coco"), files)
    left, lost = shardprep.prepare(SMALL, root, tmp_path / "train").warnings
    assert "left: val2017" in left
    assert "captions for 1 image ids that it does not list, such as 9" in lost
    [rejected] = rejections(tmp_path / "train")
    assert rejected["source"] == "annotations/captions_train2017.json image 2"
    shardprep.prepare(SMALL, root, tmp_path / "val", split="val")
    assert_captioned(tmp_path / "val")


def test_docs_takes_the_first_caption_and_keeps_them_all(tmp_path):
    shardprep.prepare(small_recipe(tmp_path), corpus(tmp_path / "coco"), tmp_path / "out")
    sample = shardprep.open(tmp_path / "out")["7"]
    assert (sample["text"], sample["metadata"]["caption"]) == ("A cat.", CAPTIONS[7])


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("instances_val2017.json", annotations(), "is COCO's instances file"),
        (
            "a.json",
            annotations(annotations=[{"bbox": [], "keypoints": []}]),
            "COCO's keypoints file",
        ),
        ("a.json", annotations(annotations=[{"caption": 1}]), "annotation 1 is"),
        ("a.json", annotations(annotations=[]), "has no annotations"),
        ("a.json", annotations()[:-9], "is not valid JSON"),
        ("a.json", annotations() + " " * 1000, "a COCO file may have 1,000"),
    ],
    ids=range(6),
)
def test_a_file_without_captions_is_named_for_what_it_is(
    tmp_path, monkeypatch, name, content, said
):
    monkeypatch.setattr(coco, "LARGEST_FILE", 1000)
    source = lay_out(tmp_path / "in", {name: content}) / name
    assert said in prep("naflex", source, "-o", tmp_path / "out", status=1).stderr


def test_jsonl_that_starts_as_coco_does_is_a_manifest(tmp_path):
    root = lay_out(tmp_path / "in", {"a.png": 0, "t.json": '{"images": ["a.png"]}\n' * 2})
    assert shardprep.prepare(SMALL, root / "t.json", tmp_path / "out").samples == 2
