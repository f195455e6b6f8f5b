import json

import pytest
import torch

import shardprep
from tests.batches import assert_same
from tests.commands import rejections
from tests.corpora import picture


@pytest.fixture
def run(tmp_path):
    (tmp_path / "images").mkdir()
    for number, name in enumerate("abc"):
        picture(number).save(tmp_path / f"images/{name}.png")

    def run(text, **options):
        (tmp_path / "rows").write_text(text if isinstance(text, str) else jsonl(text))
        recipe = shardprep.Naflex(max_patches=4, **options)
        shardprep.prepare(recipe, tmp_path / "rows", tmp_path / "out", workers=1)
        rejected = rejections(tmp_path / "out")
        return shardprep.open(tmp_path / "out"), {r["source"]: r["reason"] for r in rejected}

    return run


def jsonl(rows):
    return "\n".join(json.dumps({"image_path": "images/a.png", **row}) for row in rows)


def test_a_csv_gives_ids_scores_and_metadata(run, tmp_path):
    dataset, rejected = run("ID;Image_Path ;score;Note\nx;images\\b.png;0,25;é\n;images/a.png;3;\n")
    assert not rejected
    assert [(s["__id__"], s["score"], s["metadata"]) for s in dataset] == [
        ("x", 0.25, {"Note": "é"}),
        ("1", 3.0, {"Note": ""}),
    ]
    expected = dataset.recipe.preprocess(tmp_path / "images/b.png")
    assert_same(dataset["x"]["patches"], expected["patches"])


def test_scores_never_shift_against_images(run):
    scores = [{}, {"score": 1}, {"score": "high"}, {"score": 1e300}, {"score": 0}]
    dataset, rejected = run(scores)
    assert list(rejected) == ["rows line 1", "rows line 3", "rows line 4"]
    [(ids, batch)] = shardprep.loader(dataset, with_ids=True)
    assert ids == ["1", "4"]
    assert_same(batch["scores"], torch.tensor([1.0, 0.0]))


def test_each_bad_row_is_rejected_by_line_with_its_reason(run, tmp_path):
    (tmp_path / "empty.jpg").touch()
    paths = ["absent.png", "empty.jpg", "images", "a\0b", True]
    dataset, rejected = run([{"id": 7}, {"id": "7"}, *({"image_path": path} for path in paths)])
    assert [sample["__id__"] for sample in dataset] == ["7"]
    assert list(rejected) == [f"rows line {line}" for line in range(2, 8)]
    reasons = ["rows line 1", "absent.png: the file does not", "empty.jpg: the file is empty"]
    reasons += ["folder", "character", "must be a string"]
    for reason, expected in zip(rejected.values(), reasons, strict=True):
        assert expected in reason


def test_paths_start_at_the_data_root(run, tmp_path):
    dataset, rejected = run("image_path\nc.png\n", data_root=tmp_path / "images")
    assert (len(dataset), rejected) == (1, {})
    assert set(dataset[0]) == {"patches", "grid", "__id__"}


def test_metadata_keeps_its_json_and_reaches_a_batch_on_request(run, tmp_path):
    rows = [{"tags": ["a", {"b": None}], "grid": 1}, {}]
    dataset, _ = run(rows)
    assert "metadata" not in dataset.collate(list(dataset))
    asked = shardprep.open(tmp_path / "out", extras=["metadata"])
    [batch] = shardprep.loader(asked)
    assert batch["metadata"] == asked.collate(list(asked))["metadata"] == rows
