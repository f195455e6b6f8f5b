import csv
import json

import pytest


@pytest.fixture
def data(external):
    return external / "data" / "triples"


@pytest.mark.parametrize("name", ["triples.ids.tsv", "triples.ids.jsonl"])
def test_xquad_by_id_is_xquad_as_text(read, data, name):
    files = {kind: data / "xquad" / f"{kind}.tsv" for kind in ("queries", "collection")}
    path = data / "xquad" / "triples.tsv"
    expected = [line.split("\t") for line in path.read_bytes().decode().split("\n")[:-1]]
    assert read(path, None).rows == read(data / "xquad" / name, None, **files).rows == expected


def test_primeqa_is_counted_as_quoted_and_unquotes_as_csv_does(read, data):
    [path] = (data / "primeqa").glob("ColBERT*.tsv")
    assert read(path, None).counts["quoted"] == 100
    with open(path, encoding="utf-8", newline="") as file:
        assert read(path, None, unquote=True).rows == list(csv.reader(file, delimiter="\t"))


def test_primeqa_ids_find_titled_passages(read, data):
    ids, queries, collection = (
        next((data / "primeqa").glob(pattern))
        for pattern in ("*num.json", "*queries*en.tsv", "*collection*")
    )
    found = read(ids, queries=queries, collection=collection, unquote=True)
    assert len(found.rows) == 5
    assert found.rows[0][1].startswith("Kangxi Emperor | The Kangxi")


def test_flagembedding_rows_keep_their_scores(read, data):
    path = data / "nq" / "nq.jsonl"
    rows = list(map(json.loads, path.read_bytes().splitlines()))
    found = read(path, shard_size=None, nway=8)
    assert found.rows == [[row["query"], row["pos"][0], *row["neg"][:7]] for row in rows]
    assert found.scores == pytest.approx(
        [s for row in rows for s in row["pos_scores"][:1] + row["neg_scores"][:7]]
    )
