import dataclasses
import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest
import torch
import webdataset

import shardprep
from tests.batches import assert_same, ids_of
from tests.commands import contents, prep, rejections
from tests.recipes.triples import plain

ROWS = plain.make_rows(60)


def run(source, out, shard_size=None, **options):
    summary = shardprep.prepare(
        shardprep.Triples(**options), source, out, workers=1, shard_size=shard_size
    )
    return shardprep.open(out), "\n".join(summary.warnings)


@pytest.fixture
def flawed(tmp_path):
    """A header, a blank line after every tenth row, and rows 0, 17, 18 and 59 spoilt."""
    lines = ["query\tpositive\tnegative"]
    for number, row in enumerate(ROWS):
        lines += ["\t".join(row[:2] if number in (0, 17, 18, 59) else row)]
        lines += [""] * (number % 10 == 9)
    (tmp_path / "rows.tsv").write_text("\n".join(lines), encoding="utf-8")
    return tmp_path / "rows.tsv"


@pytest.mark.parametrize("shard_size", [None, "5kB", 1])
@pytest.mark.slow
def test_rows_and_lines_are_numbered_through_the_whole_file(flawed, tmp_path, shard_size):
    dataset, _ = run(flawed, tmp_path / "out", shard_size)
    rejected = rejections(tmp_path / "out")
    assert [each["source"] for each in rejected] == [f"rows.tsv line {n}" for n in (2, 20, 21, 66)]
    ids = [str(row) for row in range(60) if row not in (0, 17, 18, 59)]
    assert [sample["__id__"] for sample in dataset] == ids
    assert ids_of(shardprep.loader(tmp_path / "out", with_ids=True, layout="flat")) == [ids]
    stock = webdataset.WebDataset(dataset.shard_urls, shardshuffle=False).compose(dataset.decode)
    assert [sample["__id__"] for sample in stock] == ids
    assert [key for key in [*map(str, range(-1, 62)), "01", "x"] if key in dataset] == ids
    assert_same(dataset["19"], {**dataset.recipe.preprocess(*ROWS[19]), "__id__": "19"})


@pytest.mark.slow
def test_on_error_fail_gives_the_line_in_the_file(tmp_path):
    source = plain.write_rows(tmp_path / "rows.tsv", [*ROWS[:50], ["a", "b"], *ROWS[50:], ["c"]])
    options = ["--shard-size", "5kB", "--on-error", "fail", "--workers", 2]
    failed = prep("triples", source, "-o", tmp_path / "out", *options, status=1)
    assert "rows.tsv line 51:" in failed.stderr


@pytest.mark.slow
def test_max_rejects_counts_rows(flawed, tmp_path):
    arguments = shardprep.Triples(), flawed, tmp_path / "out"
    with pytest.raises(shardprep.JobError, match="allows 3"):
        shardprep.prepare(*arguments, max_rejects="5%", workers=1)
    assert shardprep.prepare(*arguments, max_rejects="7%", workers=1).rejected == 4


@pytest.mark.slow
def test_limit_and_estimates_count_rows(tmp_path):
    source = plain.write_rows(tmp_path / "rows.tsv", plain.make_rows(2000))
    assert shardprep.prepare(shardprep.Triples(), source, tmp_path / "some", limit=7).samples == 7
    whole = shardprep.prepare(shardprep.Triples(), source, tmp_path / "all", workers=1)
    estimate = shardprep.estimate(shardprep.Triples(), source)
    assert (estimate.inputs, estimate.bytes) == pytest.approx((2000, whole.bytes), rel=0.1)


@pytest.mark.slow
def test_every_form_of_the_same_rows_gives_the_same_samples(tmp_path):
    text = plain.write_rows(tmp_path / "text", ROWS)
    (tmp_path / "zipped").write_bytes(gzip.compress(text.read_bytes()))
    named = [dict(zip(("anchor", "positive", "negative"), row, strict=True)) for row in ROWS]
    (tmp_path / "named").write_text("\n".join(map(json.dumps, named)))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(named), tmp_path / "parquet")
    plain.write_rows(tmp_path / "ids", [[str(-n), f"p{n}", f"n{n}"] for n in range(60)])
    passages = [[f"{kind}{n}", ROWS[n][at]] for at, kind in [(2, "n"), (1, "p")] for n in range(60)]
    lookup = {
        "queries": plain.write_rows(tmp_path / "q", [[str(-n), ROWS[n][0]] for n in range(60)]),
        "collection": plain.write_rows(tmp_path / "c", passages),
    }
    expected = list(run(text, tmp_path / "text.out")[0])
    for name, options in {"zipped": {}, "named": {}, "parquet": {}, "ids": lookup}.items():
        dataset, _ = run(tmp_path / name, tmp_path / f"{name}.out", "10kB", **options)
        assert_same(list(dataset), expected)


@pytest.mark.slow
def test_the_cache_does_not_change_the_bytes(tmp_path):
    source = plain.write_rows(tmp_path / "rows.tsv", ROWS * 3)
    for size in ("0", "128MB"):
        prep("triples", source, "-o", tmp_path / size, "--cache-size", size, "--shard-size", "20kB")
    assert contents(tmp_path / "0") == contents(tmp_path / "128MB")


@pytest.mark.slow
def test_scored_n_way_rows_give_colbertv2s_batches(tmp_path):
    texts = [row[1] for row in ROWS]
    rows = [[n, *([n + way, way / 4] for way in range(3))] for n in range(6)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = plain.write_rows(tmp_path / "texts", [[str(n), text] for n, text in enumerate(texts)])
    dataset, _ = run(tmp_path / "rows.jsonl", tmp_path / "out", queries=table, collection=table)
    assert_same(dataset[0]["scores"], torch.tensor([0, 0.25, 0.5]))
    assert_same(dataset[0]["negatives"], [dataset[1]["positive"], dataset[2]["positive"]])

    query = plain.queries(texts[:6])
    passage = plain.passages([texts[n + way] for n in range(6) for way in range(3)])
    [batch] = shardprep.loader(tmp_path / "out", 6, accumsteps=2)
    second = tuple(values[3:] for values in query), tuple(values[9:] for values in passage)
    assert_same(batch[1], (*second, [0.0, 0.25, 0.5] * 3))
    assert_same(dataset.collate(list(dataset)), next(iter(shardprep.loader(dataset))))
    [flat] = shardprep.loader(tmp_path / "out", layout="flat")
    assert_same(flat["negative_ids"], passage[0].view(6, 3, -1)[:, 1:])
    assert flat["scores"].shape == (6, 3)


@pytest.mark.parametrize(
    ("name", "markers", "warning"),
    [
        ("google-bert/bert-base-multilingual-cased", (1, 2), ""),
        ("FacebookAI/roberta-base", (1, 2), "--query-marker 1 is '<pad>'"),
        ("FacebookAI/roberta-base", ("Q", "D"), ""),
    ],
)
@pytest.mark.slow
def test_other_tokenizers_give_hugging_faces_ids(tmp_path, name, markers, warning):
    tokenizer = plain.tokenizer_of(name)
    rows = [*ROWS, ["a", "b", tokenizer.decode(range(tokenizer.vocab_size)[-20_000::999])]]
    options = {"tokenizer": name, "query_marker": markers[0], "doc_marker": markers[1]}
    source = plain.write_rows(tmp_path / "rows.tsv", rows)
    _, warnings = run(source, tmp_path / "out", doc_maxlen=300, **options)
    assert warning in warnings
    assert bool(warning) == bool(warnings)
    [batch] = shardprep.loader(tmp_path / "out", layout="flat")
    marker = tokenizer.convert_tokens_to_ids("D") if markers[1] == "D" else 2
    ids, _ = plain.passages([row[way] for way in (1, 2) for row in rows], 300, name, marker)
    assert_same(torch.cat([batch["positive_ids"], batch["negative_ids"]]), ids)
    assert (ids.max() > 65535) == ("multilingual" in name)


@pytest.mark.slow
def test_a_tokenizer_folder_is_recorded_by_fingerprint_and_not_needed_for_reading(tmp_path):
    plain.tokenizer_of(plain.BERT).save_pretrained(tmp_path / "mine")
    source = plain.write_rows(tmp_path / "rows.tsv", ROWS)
    dataset, _ = run(source, tmp_path / "out", tokenizer=tmp_path / "mine", query_marker=None)
    (tmp_path / "mine").rename(tmp_path / "moved")
    assert dataset.manifest.options["tokenizer"] == "mine"
    moved = dataclasses.replace(dataset.recipe, tokenizer=tmp_path / "moved")
    assert_same(moved.preprocess(*ROWS[0])["query"], shardprep.open(tmp_path / "out")[0]["query"])
    assert moved.encode_queries("a")[0][0, :4].tolist() == [101, 1037, 102, 103]
    other = dataclasses.replace(dataset.recipe, tokenizer="FacebookAI/roberta-base")
    with pytest.raises(shardprep.OptionError, match="not the tokenizer that made"):
        other.encode_queries("a")


def test_truncations_are_counted_and_doubtful_text_is_warned_of(tmp_path):
    rows = [["a b c", '"say ""hi"""', "cafÃ©"], ["a b c d", "a b c d e f g h", "c"]]
    source = plain.write_rows(tmp_path / "rows.tsv", rows)
    dataset, warnings = run(source, tmp_path / "out", query_maxlen=6, doc_maxlen=11)
    counts = dataset.manifest.counts
    assert (counts["truncated_queries"], counts["truncated_passages"]) == (1, 0)
    assert "--unquote" in warnings
    assert "1 of the rows hold doubly encoded" in warnings


@pytest.mark.parametrize(
    "wrong", [{"query_maxlen": 3}, {"doc_marker": 30522}, {"query_marker": "[Q]"}, {"nway": 0}]
)
def test_a_wrong_option_is_named(tmp_path, wrong):
    source = plain.write_rows(tmp_path / "rows.tsv", ROWS)
    with pytest.raises(shardprep.OptionError, match=next(iter(wrong)).replace("_", "-")):
        run(source, tmp_path / "out", **wrong)


def test_real_text_and_its_ids_give_transformers_batches(external, tmp_path):
    folder = external / "data/triples/xquad"
    lookup = ["--queries", folder / "queries.tsv", "--collection", folder / "collection.tsv"]
    prep("triples", folder / "triples.ids.jsonl", "-o", tmp_path, *lookup)
    lines = (folder / "triples.tsv").read_text(encoding="utf-8").rstrip("\n").split("\n")
    rows = [line.split("\t") for line in lines]
    expected = [plain.colbert_batch(rows[at : at + 119], 119) for at in range(0, 1190, 119)]
    assert_same(list(shardprep.loader(tmp_path, 119)), expected)


@pytest.mark.parametrize(("label", "scores"), [([3, 1], [3.0, 1.0]), (2.0, None), ("web", None)])
def test_a_label_is_taken_for_scores_only_if_it_has_one_for_each_passage(tmp_path, label, scores):
    row = {"query": "q", "positive": "p", "negative": "n", "label": label}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    [sample] = run(tmp_path / "rows.jsonl", tmp_path / "out")[0]
    assert (sample["scores"].tolist() if "scores" in sample else None) == scores


def test_unknown_tokens_are_kept_and_their_share_is_given(tmp_path):
    source = plain.write_rows(tmp_path / "rows.tsv", [["ฉันชอบแมว", "a b c d", "e f g"]])
    dataset, warnings = run(source, tmp_path / "out")
    assert dataset[0]["query"].tolist() == [101, 1, 100, 102]
    assert "12.5% of the tokens are the unknown token, such as [UNK], and 1 of the" in warnings
