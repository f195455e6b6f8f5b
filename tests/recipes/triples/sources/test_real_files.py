import csv
import json

import pytest


@pytest.fixture
def folder(external):
    return external / "data" / "triples"


@pytest.mark.parametrize("name", ["triples.ids.tsv", "triples.ids.jsonl"])
def test_xquad_by_id_is_xquad_as_text(read, folder, name):
    files = {kind: folder / "xquad" / f"{kind}.tsv" for kind in ("queries", "collection")}
    path = folder / "xquad" / "triples.tsv"
    expected = [line.split("\t") for line in path.read_bytes().decode().split("\n")[:-1]]
    assert read(path, 100).rows == read(folder / "xquad" / name, 100, **files).rows == expected


def test_primeqa_is_counted_as_quoted_and_unquotes_as_csv_does(read, folder):
    [path] = (folder / "primeqa").glob("ColBERT*.tsv")
    assert read(path, 30).counts["quoted"] == 100
    with open(path, encoding="utf-8", newline="") as file:
        assert read(path, 30, unquote=True).rows == list(csv.reader(file, delimiter="\t"))


def test_primeqa_ids_find_titled_passages(read, folder):
    ids, queries, collection = (
        next((folder / "primeqa").glob(pattern))
        for pattern in ("*num.json", "*queries*en.tsv", "*collection*")
    )
    found = read(ids, queries=queries, collection=collection, unquote=True)
    assert len(found.rows) == 5
    assert found.rows[0][1].startswith("Kangxi Emperor | The Kangxi")


def test_flagembedding_rows_keep_their_scores(read, folder):
    path = folder / "nq" / "nq.jsonl"
    rows = list(map(json.loads, path.read_bytes().splitlines()))
    found = read(path, nway=8)
    assert found.rows == [[row["query"], row["pos"][0], *row["neg"][:7]] for row in rows]
    assert found.scores == [
        s for row in rows for s in row["pos_scores"][:1] + row["neg_scores"][:7]
    ]
