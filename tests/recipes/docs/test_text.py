import json

import pytest
import torch
from PIL import Image
from transformers import AutoTokenizer

import shardprep
from tests.batches import assert_same
from tests.commands import prep
from tests.recipes.docs.pages import run, spelled, write_manifest, write_tokenizer
from tests.recipes.triples.plain import BERT, tokenizer_of
from tests.upstream import load_upstream


def test_the_image_expands_to_its_tiles_and_only_real_text_is_learnt(tmp_path):
    source = write_manifest(tmp_path, [{"text": "read <image> this</s>"}, {"text": "page five"}])
    dataset, _, warnings = run(tmp_path, source, image_tokens_per_tile=2)
    [batch] = shardprep.loader(dataset)
    assert list(batch) == ["input_ids", "attention_mask", "pixel_values", "labels", "tile_mask"]
    assert list(map(spelled, batch["input_ids"])) == [
        "read <image> <image> this </s> </s> </s> </s>",
        "<image> " * 6 + "page five",
    ]
    assert list(map(spelled, batch["labels"])) == [
        "read _ _ this </s> _ _ _",
        "_ " * 6 + "page five",
    ]
    assert batch["attention_mask"].tolist() == [[1] * 5 + [0] * 3, [1] * 8]
    assert batch["tile_mask"].tolist() == [[True, False, False], [True] * 3]
    assert not batch["pixel_values"][0, 1:].any()
    assert "1 of the samples had no <image>" in warnings


def test_truncation_cuts_text_but_never_an_image(tmp_path):
    texts = ["<image> read this page five", "read this <image>", "<image>", "<image> <image>"]
    source = write_manifest(tmp_path, [{"text": text} for text in texts])
    dataset, rejected, warnings = run(tmp_path, source, max_length=4)
    assert [spelled(sample["input_ids"]) for sample in dataset] == ["<image> read this page"]
    too_long = "--max-length 4 would cut its image, which needs 5"
    twice = "its text holds <image> 2 times, and it has one image"
    assert list(rejected.values()) == [too_long, too_long, twice]
    assert "1 of the samples were cut" in warnings


@pytest.mark.parametrize(
    ("field", "ids", "labels"),
    [
        (
            "labels",
            'read <image> { " total " : " five " } </s>',
            '_ _ { " total " : " five " } </s>',
        ),
        ("labels.total", "read <image> five </s>", "_ _ five </s>"),
        ("reply", "read <image> total is five </s>", "_ _ total is five </s>"),
    ],
)
def test_the_loss_is_on_the_answer_and_its_end_alone(tmp_path, field, ids, labels):
    row = {"text": "read <image>", "labels": {"total": "five"}, "reply": "total is five"}
    dataset, rejected, _ = run(tmp_path, write_manifest(tmp_path, [row, {}]), answer=field)
    assert rejected == {"rows.jsonl line 2": f"it has no {field}, which --answer names"}
    [batch] = shardprep.loader(dataset)
    assert (spelled(batch["input_ids"][0]), spelled(batch["labels"][0])) == (ids, labels)
    assert_same(batch, dataset.collate(list(dataset)))


def test_a_text_that_is_the_answer_is_not_also_the_prompt(tmp_path):
    dataset, _, _ = run(tmp_path, write_manifest(tmp_path, [{"text": "five"}]), answer="text")
    assert spelled(dataset[0]["input_ids"]) == "<image> five </s>"


def test_an_empty_answer_option_is_no_answer(tmp_path):
    source = write_manifest(tmp_path, [{"text": "<image> page five"}])
    [batch] = shardprep.loader(run(tmp_path, source, answer="")[0])
    assert spelled(batch["labels"][0]) == "_ page five"


@pytest.mark.parametrize("answer", [None, "reply"])
def test_samples_with_nothing_to_learn_are_warned_of(tmp_path, answer):
    rows = [{"reply": "five"}, {"text": "<image> read", "reply": ""}]
    _, _, warnings = run(tmp_path, write_manifest(tmp_path, rows), answer=answer)
    assert "1 of the samples have no token to learn from" in warnings


def test_labels_and_metadata_come_back_as_they_went_in(tmp_path):
    row = {"text": "é\n<image>", "labels": '{"a": 1}', "metadata": {"b": [1.5, None, {"c": 2**70}]}}
    run(tmp_path, write_manifest(tmp_path, [{**row, "other": 1}, {}]))
    row["metadata"]["other"] = 1  # Any other column joins it.
    dataset = shardprep.open(tmp_path / "out", extras=["text", "manifest_labels", "metadata"])
    assert {name: dataset[0][name] for name in row} == row
    [batch] = shardprep.loader(dataset)
    assert (batch["manifest_labels"], batch["text"]) == (
        [row["labels"], {}],
        [row["text"], "<image>"],
    )
    assert_same(batch, dataset.collate(list(dataset)))


def test_a_tokenizer_that_pads_on_the_left_is_followed(tmp_path):
    tokenizer = write_tokenizer(tmp_path / "left", padding_side="left", pad_token="<unk>")
    source = write_manifest(tmp_path, [{"text": "<image> five"}, {}])
    [batch] = shardprep.loader(run(tmp_path, source, tokenizer=tokenizer)[0])
    assert spelled(batch["input_ids"][0]) == "<unk> <image> five"
    assert (spelled(batch["labels"][0]), batch["attention_mask"][0].tolist()) == (
        "_ _ five",
        [0, 1, 1],
    )


def test_special_tokens_survive_truncation_as_in_transformers(tmp_path):
    texts = ["a short one", "one that is long enough to be cut"]
    source = write_manifest(tmp_path, [{"text": text} for text in texts])
    dataset, _, warnings = run(
        tmp_path, source, tokenizer=BERT, image_tokens_per_tile=0, max_length=7
    )
    expected = tokenizer_of(BERT)(texts, padding=True, truncation=True, max_length=7)
    assert next(iter(shardprep.loader(dataset)))["input_ids"].tolist() == expected.input_ids
    assert "2 of the samples have no <image>" in warnings


def test_inference_gets_what_training_got_up_to_the_answer(tmp_path):
    source = write_manifest(tmp_path, [{"text": "read <image>", "labels": "five"}] * 3)
    dataset, _, _ = run(tmp_path, source, answer="labels")
    recipe = shardprep.Docs(**{**dataset.manifest.options, "tokenizer": tmp_path / "tokenizer"})
    for image in (tmp_path / "2.png", Image.open(tmp_path / "2.png")):
        sample = recipe.preprocess(image, "read <image>")
        assert_same(sample["pixel_values"], dataset[2]["pixel_values"])
        assert_same(sample["input_ids"], dataset[2]["input_ids"][:-2])


def test_real_pages_give_upstreams_batches_but_for_their_faults(external, tmp_path):
    manifest = external / "data/documents/manifest.jsonl"
    prep(
        "docs",
        manifest,
        "-o",
        tmp_path,
        "--image-tokens-per-tile",
        0,
        "--limit",
        6,
        "--max-length",
        400,
    )
    dataset = shardprep.open(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(dataset.recipe.tokenizer)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<image>"]})
    upstream = load_upstream(
        external, "docs", {"docs.image_processing": {"TinyDocImageProcessor": None}}
    )
    expected = upstream.collate_fn(list(dataset), tokenizer, 49152, 400)
    [batch] = shardprep.loader(dataset)
    assert batch.pop("tile_mask").dtype == torch.bool
    assert_same(batch, expected)


def test_expanded_ids_equal_those_recorded_from_tinydocs_processor(external, tmp_path):
    golden = json.loads((external / "golden/docs.json").read_text())
    example, rows = golden["text_example"], []
    for number, (text, size) in enumerate(zip(example["texts"], example["image_wh"], strict=True)):
        Image.new("RGB", size).save(tmp_path / f"{number}.png")
        rows.append({"image_path": tmp_path / f"{number}.png", "text": text})
    shardprep.prepare(shardprep.Docs(), rows, tmp_path / "out", workers=1)
    [batch] = shardprep.loader(tmp_path / "out")
    for name in ("input_ids", "attention_mask"):
        runs = golden["processor_run_length"][name]
        assert batch[name].tolist() == [
            [v for v, count in row for _ in range(count)] for row in runs
        ]


def test_an_empty_string_is_a_value_and_the_answer_may_be_spelled_as_the_header_is(tmp_path):
    source = write_manifest(tmp_path, [{"text": "", "Labels": "", "metadata": " "}])
    [sample] = run(tmp_path, source, answer="Labels")[0]
    assert (sample["text"], sample["labels"], sample["metadata"]) == ("", "", " ")
    assert spelled(sample["input_ids"]) == "<image> </s>"
