import json

import pytest
import torch

import shardprep
from shardprep.errors import OptionError, SourceError
from shardprep.recipes.triples.parsing import RawRow
from tests.batches import assert_same
from tests.commands import contents, prep
from tests.recipes.triples.sources.test_named_columns import GOOD, parquet

PAIRS = [["who", "she did"], ["where", "là, up"], ["when", "now"]]


def tsv(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def as_tsv(objects):
    return tsv([objects[0], *(row.values() for row in objects)])


def as_csv(objects):
    return '"' + as_tsv(objects).replace("\t", '","').replace("\n", '"\n"')[:-1]


def named(names, rows):
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def labelled(labels):
    return [[*pair, label] for pair, label in zip(PAIRS, labels, strict=True)]


every_format = pytest.mark.parametrize("save", [list, parquet, as_tsv, as_csv])


@every_format
@pytest.mark.parametrize("names", ["anchor positive", "question answer", "sentence1 sentence2"])
def test_a_table_without_negatives_gives_pairs(read, save, names):
    found = read(save(named(names, PAIRS)))
    assert (found.rows, found.nway, found.labels, found.warnings) == (PAIRS, 1, [], [])


@pytest.mark.parametrize("save", [tsv, list])
def test_pairs_and_their_labels_need_no_names(read, save):
    assert read(save(PAIRS)).rows == PAIRS
    found = read(save(labelled([0.5, 1, -2])))
    assert (found.rows, found.labels) == (PAIRS, [0.5, 1, -2])
    assert "read as a label" in found.warnings[0]
    found = read(save([[*"qpn", 3.5], [*"abc", -1]]))
    assert (found.rows, found.labels) == ([[*"qpn"], [*"abc"]], [3.5, -1])


@every_format
@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("sentence1 sentence2 score", [0.25, 0.0, 1.0]),
        ("question1 question2 is_duplicate", [True, False, True]),
    ],
)
def test_a_pair_keeps_its_score(read, save, names, labels):
    found = read(save(named(names, labelled(labels))))
    assert (found.rows, found.labels, found.warnings) == (PAIRS, labels, [])


@pytest.mark.parametrize("save", [list, parquet, as_tsv])
@pytest.mark.parametrize("margin", [3.5, [3.5]])
def test_a_triple_keeps_its_margin(read, save, margin):
    found = read(save([GOOD | {"label": margin}]))
    assert (found.rows, found.labels, found.scored) == ([[*"qpn"]], [3.5], False)
    assert 'layout="flat"' in found.warnings[0]


def test_a_margin_stays_or_goes_with_its_negative(read):
    rows = [GOOD | {"neg": [*"abc"], "label": [1, 2, 3]}]
    assert [read(rows, nway=nway).labels for nway in (None, 3, 2)] == [[[1, 2, 3]], [[1, 2]], [1]]
    found = read(rows, nway=1)
    assert (found.rows, found.labels) == ([[*"qp"]], [])
    assert found.counts == {"cut_passages": 1, "dropped_labels": 1}


def test_a_bad_or_stray_label_is_never_passed_over_in_silence(read):
    good = GOOD | {"label": 0}
    found = read([good, GOOD, good | {"label": "high"}, good | {"label": [1, 2, 3]}, good, good])
    assert (found.labels, list(found.problems)) == ([0, 0, 0], [2, 3, 4])
    found = read([GOOD, GOOD, good])
    assert (len(found.rows), found.counts) == (3, {"dropped_labels": 1})


@pytest.mark.parametrize("save", [list, parquet, as_tsv])
def test_a_missing_negative_among_triples_is_a_rejection(read, save):
    short = {"query": "q", "pos": "p"}
    found = read(save([GOOD, short, short]))
    assert (found.nway, found.numbers, len(found.problems)) == (2, [0], 2)


def test_nway_1_takes_the_pairs_of_triples(read):
    for content in ([GOOD], "q\tp\tn\n"):
        found = read(content, nway=1)
        assert (found.rows, found.counts) == ([[*"qp"]], {"cut_passages": 1})


CLASSES = labelled(["entailment", "neutral", "contradiction"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_tsv(named("premise hypothesis label", CLASSES)), '"entailment", which are not numbers'),
        (tsv(CLASSES), "which are not numbers"),
        (tsv(row[::-1] for row in labelled([0, 1, 0])), "field 1 .* look like ids or labels"),
        ("1\ta passage\n2\tanother\n", "field 1 .* look like ids or labels"),
        (as_csv(named("question context answer", ["abc"])), 'any of "context", "answer"'),
        (parquet(named("text1 text2 label score", [["a", "b", 1, 2]])), "--columns score="),
    ],
    ids=range(6),
)
def test_pairs_that_could_be_misread_are_refused(read, content, message):
    with pytest.raises(SourceError, match=message):
        read(content)


def test_labels_that_are_no_numbers_can_be_left_out(read):
    found = read(named("premise hypothesis label", CLASSES), columns="score=")
    assert (found.rows, found.labels) == (PAIRS, [])
    assert '"label" is not used' in found.warnings[0]


@every_format
def test_columns_give_roles_and_the_rest_are_named(read, save):
    rows = save(named("a b c d query e", [["w", "x", "y", 2, "q", "z"]]))
    found = read(rows, columns="negative=c,e,query=b,score=d,positive=a")
    assert (found.rows, found.labels) == ([[*"xwyz"]], [2])
    found = read(rows, columns={"positive": "c"})
    assert found.rows == [[*"qy"]]
    assert '"a", "b", "d", "e" are not used' in found.warnings[0]


def test_columns_have_one_spelling_and_known_roles():
    as_dict = shardprep.Triples(columns={"positive": "b", "negative": ["c", "d"], "query": "a"})
    assert as_dict == shardprep.Triples(columns="query=a, positive=b, negative=c, negative=d")
    assert as_dict == shardprep.Triples(columns=as_dict.options()["columns"])
    for wrong in ("text=a", "query=a,b", {"query": "a", "positive": "a"}):
        with pytest.raises(OptionError, match="--columns"):
            shardprep.Triples(columns=wrong)


def test_labels_that_are_named_as_negatives_get_a_warning(read):
    found = read(as_tsv(named("a b c", labelled([0, 1, 0]))), columns="a,b,c")
    assert "look like labels" in found.warnings[-1]


@pytest.mark.parametrize("save", [list, parquet])
def test_passages_may_be_objects(read, save):
    def passage(docid, title, text):
        return {"docid": docid, "title": title, "text": text}

    row = {
        "query_id": "1",
        "query": "q",
        "positive_passages": [passage("7", "T", "p"), passage("8", "", "other")],
        "negative_passages": [passage("8", "", "n"), passage("9", "U", "")],
    }
    found = read(save([row, row | {"positive_passages": [passage("7", "", "")]}]))
    assert (found.rows, found.problems) == (
        [["q", "T | p", "n", "U"]],
        {2: "in the positive, the text is empty"},
    )
    assert ['"query_id"' in found.warnings[0], "only the first" in found.warnings[1]] == [True] * 2
    by_id = read(save([row]), queries="1\twho\n", collection="7\ta\n8\tb\n9\tc\n")
    assert by_id.rows == [["who", *"abc"]]


def test_labels_are_in_samples_batches_mixes_and_pages(read, tmp_path):
    def make(labels):
        return shardprep.open(read(named("anchor positive score", labelled(labels))).out)

    first, second = make([0.5, 0, 2]), make([3, 4, 5])
    assert_same(first[0], {**first.recipe.preprocess(*PAIRS[0], label=0.5), "__id__": "0"})
    [batch] = shardprep.loader(first)
    assert list(batch) == ["query_ids", "query_mask", "positive_ids", "positive_mask", "label"]
    assert_same(batch["label"], torch.tensor([0.5, 0, 2]))
    assert_same(first.collate(list(first)), batch)
    assert "label" not in first.collate([first.recipe.preprocess(*PAIRS[0])])
    [mixed] = shardprep.loader(shardprep.mix([first, second]))
    assert sorted(mixed["label"].tolist()) == [0, 0.5, 2, 3, 4, 5]
    with pytest.raises(OptionError, match="labels"):
        shardprep.mix([first, shardprep.open(read(PAIRS).out)])
    with pytest.raises(OptionError, match='layout="flat"'):
        shardprep.loader(read(PAIRS).out, layout="colbertv2")
    prep(
        "show",
        read(named("anchor positive score", labelled([0.625] * 3))).out,
        "-o",
        tmp_path / "p.html",
    )
    assert "0.625" in (tmp_path / "p.html").read_text()


def test_a_margin_leaves_colberts_batches_as_they_are(read):
    with_margin, without = read([GOOD | {"label": 3.5}]).out, read([GOOD]).out
    assert_same(list(shardprep.loader(with_margin)), list(shardprep.loader(without)))
    [flat] = shardprep.loader(with_margin, layout="flat")
    assert_same(flat["label"], torch.tensor([3.5]))


def test_a_dataset_of_the_first_release_goes_on_as_it_was_read(read, tmp_path, monkeypatch):
    source, out = tmp_path / "rows", tmp_path / "out"
    source.mkdir()
    rows = [GOOD | {"label": 3.5}, {"query": "q", "pos": "p"}]
    (source / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (source / "dev.parquet").write_bytes(parquet([GOOD | {"query": "a", "label": 1}]))
    with monkeypatch.context() as patch:
        patch.setattr("shardprep.recipes.triples.encode.note_source_version", lambda survey: None)
        read(source, out=out)
    made = contents(out)
    (out / "shard-000000.tar").unlink()
    read(source, out=out)
    assert contents(out) == made
    (source / "more.tsv").write_text("b\tc\t1\nd\te\t0\n")
    found = read(source, out=out, append=True)
    assert (found.rows, found.labels) == ([[*"apn"], [*"qpn"], [*"bc1"], [*"de0"]], [])
    assert '"label" is not used' in found.warnings[0]


def test_a_parquet_watermark_digests_rows_as_the_first_release_spelt_them():
    assert repr(RawRow(["q"], [1])) == "RawRow(values=['q'], scores=[1], quoted=False)"
