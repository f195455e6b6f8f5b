import json
import shutil

import pytest

import shardprep
from shardprep.errors import OptionError, SourceError
from tests.commands import contents
from tests.recipes.triples.sources.test_named_columns import parquet
from tests.recipes.triples.sources.test_pairs_and_labels import as_csv, as_tsv, named, tsv
from tests.recipes.triples.sources.test_several_files import in_tar, in_zip

CORPUS = named("_id title text", [["d1", "T", "one"], ["d2", "", "two"], ["d3", "U", ""]])
QUERIES = named("_id text", [["q1", "who"], ["q2", "what"]])
JUDGED = [["q1", "d1", 1], ["q1", "d2", 0], ["q2", "d2", 2], ["q2", "d3", 1], ["q2", "d1", -1]]
QRELS = named("query-id corpus-id score", JUDGED)
PAIRS = [["who", "T | one"], ["what", "two"], ["what", "U"]]
TEXTS = {"queries": QUERIES, "collection": CORPUS}


def jsonl(rows):
    return "".join(json.dumps(row | {"metadata": {}}) + "\n" for row in rows).encode()


BEIR = {
    "corpus.jsonl": jsonl(CORPUS),
    "queries.jsonl": jsonl(QUERIES),
    "qrels/train.tsv": as_tsv(QRELS).encode(),
    "qrels/dev.tsv": as_tsv(QRELS[2:3]).encode(),
}
AS_PARQUET = {
    "corpus/corpus-00000-of-00002.parquet": parquet(CORPUS[:1]),
    "corpus/corpus-00001-of-00002.parquet": parquet(CORPUS[1:]),
    "queries/queries-00000-of-00001.parquet": parquet(QUERIES),
    "data/train-00000-of-00001.parquet": parquet(QRELS),
    "data/dev-00000-of-00001.parquet": parquet(QRELS[2:3]),
}
TWICE = BEIR | {"qrels/train.jsonl": "\n".join(map(json.dumps, QRELS)).encode()}


def in_folder(path, files):
    for name, data in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("save", "files"),
    [
        (in_folder, BEIR),
        (in_folder, AS_PARQUET),
        (in_folder, TWICE),
        (in_zip, BEIR),
        (in_tar, BEIR),
    ],
)
def test_a_beir_folder_gives_the_relevant_pairs_of_one_split(read, tmp_path, save, files):
    source = save(tmp_path / "rows", {f"scifact/{name}": data for name, data in files.items()})
    found = read(source)
    assert (found.rows, found.problems, found.counts) == (PAIRS, {}, {"not_relevant": 2})
    [warning] = found.warnings
    assert "left: dev" in warning
    assert read(source, split="dev").rows == [PAIRS[1]]


def test_a_beir_folder_that_cannot_serve_is_refused(read, tmp_path):
    with pytest.raises(OptionError, match="no split test; it has dev, train"):
        read(in_folder(tmp_path / "a", BEIR), split="test")
    with pytest.raises(SourceError, match=r"no negatives"):
        read(tmp_path / "a", nway=2)
    with pytest.raises(SourceError, match=r"--queries and --collection"):
        read(tmp_path / "a/qrels/train.tsv")
    with pytest.raises(SourceError, match="several BEIR folders"):
        read(in_folder(tmp_path / "b", BEIR).parent)
    shutil.rmtree(tmp_path / "a/qrels")
    with pytest.raises(SourceError, match="no qrels"):
        read(tmp_path / "a")


def test_parts_a_repair_and_an_append_work_on_a_beir_folder(read, tmp_path):
    source, out = in_folder(tmp_path / "rows", BEIR), tmp_path / "out"
    whole = contents(read(source, 1).out)
    for part in range(2):
        read(source, 1, out, part=(part, 2))
    shardprep.merge(out)
    min(out.glob("*.tar")).unlink()
    read(source, 1, out)
    assert contents(out) == whole
    in_folder(source, {"qrels/train.tsv": BEIR["qrels/train.tsv"] + b"q1\td2\t0\nq1\td3\t1\n"})
    found = read(source, 1, out, append=True)
    assert (found.rows, found.numbers) == ([*PAIRS, ["who", "U"]], [0, 1, 2, 3])


@pytest.mark.slow
@pytest.mark.parametrize("files", [BEIR, AS_PARQUET])
def test_a_beir_folder_may_be_in_a_bucket(read, s3, bucket, tmp_path, files):
    s3.upload(in_folder(tmp_path / "up", files), f"{bucket}/up")
    assert read(f"{bucket}/up", 50, workers=2).rows == PAIRS


@pytest.mark.parametrize(
    "qrels",
    [
        as_csv(named("query_id doc_id relevance", JUDGED)),
        tsv([query, 0, passage, grade] for query, passage, grade in JUDGED),
        "".join(f"{query} Q0  {passage} {grade}\n" for query, passage, grade in JUDGED),
        tsv([query, passage, 1] for query, passage, grade in JUDGED if grade > 0),
    ],
    ids=range(4),
)
def test_qrels_are_never_read_as_triples(read, qrels):
    found = read(qrels, **TEXTS)
    assert (found.rows, found.labels, found.problems) == (PAIRS, [], {})


def test_grades_are_kept_when_they_are_asked_for_and_fractions_always(read):
    assert read(QRELS, columns="score=score", **TEXTS).labels == [1, 0, 2, 1, -1]
    scored = [["q1", "d1", 0], ["q1", "d2", -0.5]]
    for content in (tsv(scored), named("qid pid score", scored)):
        assert read(content, **TEXTS).labels == [0, -0.5]


def passages(read, lines):
    found = read("q1\t0\nq1\t1\nq1\t2\n", queries=QUERIES, collection=tsv(lines))
    return [row[1] for row in found.rows], found.warnings


@pytest.mark.parametrize(
    ("fields", "passage", "unused"),
    [
        (["site/page", "Head", "a poet wrote it"], "Head | a poet wrote it", "field 2"),
        (["https://a.example", "a poet"], "a poet", "field 2"),
        (["a poet", "https://a.example"], "a poet", "field 3"),
        (["a poet", "Head", "en"], "Head | a poet", "field 4"),
    ],
)
def test_a_collections_other_columns_are_named_and_not_read(read, fields, passage, unused):
    found, [warning] = passages(read, [[key, *fields] for key in range(3)])
    assert (found, unused in warning) == ([passage] * 3, True)


@pytest.mark.parametrize(
    "fields", [["Head", "a poet wrote it"], ["Head", "a/b", "a poet wrote it"]]
)
def test_a_collection_whose_text_is_in_doubt_needs_a_header(read, fields):
    with pytest.raises(SourceError, match="which columns"):
        passages(read, [[key, *fields] for key in range(3)])


def test_a_title_alone_is_the_passage(read):
    lines = [
        ["id", "url", "title", "body"],
        [0, "u", "T", "a"],
        [1, "u", "U", ""],
        [2, "u", "V", " "],
    ]
    found, [warning] = passages(read, lines)
    assert (found, '"url" is not used' in warning) == (["T | a", "U", "V"], True)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["repository", "saved"])
def test_what_datasets_wrote_comes_back_by_split(read, tmp_path, form):
    import datasets

    def split(start):
        rows = [[f"q{n}", f"p{n}", n / 4, "web"] for n in range(start, start + 6)]
        return datasets.Dataset.from_list(named("question answer score origin", rows))

    splits = datasets.DatasetDict(train=split(0), test=split(6))
    if form == "saved":
        splits.save_to_disk(tmp_path, num_shards={"train": 3, "test": 1})
    else:
        (tmp_path / "data").mkdir()
        for name, data in splits.items():
            for at in range(2):
                data.shard(2, at).to_parquet(tmp_path / f"data/{name}-0000{at}-of-00002.parquet")
    for name in (None, "test"):
        found, data = read(tmp_path, split=name), splits[name or "train"]
        assert found.rows == [[row["question"], row["answer"]] for row in data]
        assert found.labels == list(data["score"])
        assert [sum(word in each for each in found.warnings) for word in ("left:", '"origin"')] == [
            1,
            1,
        ]
