import pytest

import shardprep
from tests.archives import jpeg, prepared, write_img2dataset, write_tar
from tests.recipes.docs.pages import small_recipe, spelled


def test_img2dataset_output_keeps_its_keys_order_captions_and_json(tmp_path):
    root = write_img2dataset(tmp_path / "in", [0, 1], each=2)
    samples, rejected = prepared(root, tmp_path / "out")
    assert (list(samples), rejected) == (["000000001", "000000000", "000010001", "000010000"], {})
    assert samples["000010001"]["metadata"] == {
        "folder": "",
        "key": "000010001",
        "caption": "read this page",
    }
    expected = shardprep.Naflex(max_patches=4).preprocess(jpeg(10001))
    assert samples["000010001"]["patches"].equal(expected["patches"])
    assert list(prepared(root / "{00000..00001}.tar", tmp_path / "braces")[0]) == list(samples)
    assert list(prepared(root / "00001.tar", tmp_path / "one")[0]) == list(samples)[2:]


def test_keys_that_repeat_between_shards_stay_apart_when_shards_are_appended(tmp_path):
    members = {"1.cls": b"7\n", "1.jpg": jpeg(0)}
    samples, _ = prepared(write_tar(tmp_path / "in/b.tar", members), tmp_path / "out")
    assert samples["b.tar/1"]["metadata"] == {"folder": "", "label": 7}
    for name in ("a.tar", "1.tar"):
        write_tar(tmp_path / "in" / name, members)
    samples, rejected = prepared(tmp_path / "in", tmp_path / "out", append=True)
    assert (list(samples), rejected) == (["b.tar/1", "1.tar/1", "a.tar/1"], {})


def test_each_odd_sample_is_kept_or_rejected_by_name(tmp_path):
    members = {"a.jpg": jpeg(0), "a.depth.png": jpeg(1), "a.json": b"[NaN]", "b.jpg": jpeg(2)}
    members |= {"c.txt": b"alone", "d.jpg": jpeg(3), "d.json": b"{", "e.jpg": jpeg(4)}
    shard = write_tar(tmp_path / "s.tar", members | {"e.txt": b"caf\xe9"})
    samples, rejected = prepared(shard, tmp_path / "out")
    assert {name: sample["metadata"] for name, sample in samples.items()} == {
        "s.tar/a.jpg": {"folder": "", "json": [None]},
        "s.tar/a.depth.png": {"folder": "", "json": [None]},
        "s.tar/b": {"folder": ""},
    }
    assert list(rejected) == ["s.tar/c", "s.tar/d.jpg", "s.tar/e.jpg"]
    for reason, expected in zip(rejected.values(), ["no image", "JSON", "UTF-8"], strict=True):
        assert expected in reason


def test_captions_that_are_not_stored_beside_their_images_are_found_by_path(tmp_path):
    members = {"a.jpg": jpeg(0), "b.jpg": jpeg(1), "a.txt": b"a", "b.txt": b"b"}
    tar = write_tar(tmp_path / "s.tar", members)
    summary = shardprep.prepare(shardprep.Naflex(max_patches=4), tar, tmp_path / "out", workers=1)
    found = [
        (each["__id__"], each["metadata"]["caption"]) for each in shardprep.open(tmp_path / "out")
    ]
    assert (found, summary.warnings) == ([("a.jpg", "a"), ("b.jpg", "b")], ())


def test_docs_takes_the_caption_for_the_text(tmp_path):
    members = {"a.jpg": jpeg(0, (20, 12)), "a.json": b'{"sum": "five"}', "a.cls": b"3"}
    members |= {"a.txt": b"read this\n", "b.jpg": jpeg(1, (20, 12)), "b.txt": b"total <image> is"}
    shard = write_tar(tmp_path / "s.tar", members)
    first, second = prepared(shard, tmp_path / "out", small_recipe(tmp_path))[0].values()
    assert (first["text"], first["metadata"]) == ("read this", {"folder": "", "sum": "five"})
    assert (first["labels"], spelled(first["input_ids"])) == ({"label": 3}, "<image> read this")
    assert spelled(second["input_ids"]) == "total <image> is"
    recipe = small_recipe(tmp_path, answer="metadata.sum")
    samples, rejected = prepared(shard, tmp_path / "answered", recipe)
    assert spelled(samples["s.tar/a"]["input_ids"]) == "<image> read this five </s>"
    assert rejected == {"s.tar/b.jpg": "it has no metadata.sum, which --answer names"}
    with pytest.raises(shardprep.OptionError, match="--answer"):
        prepared(write_tar(tmp_path / "p.tar", {"a.jpg": jpeg(0)}), tmp_path / "plain", recipe)
