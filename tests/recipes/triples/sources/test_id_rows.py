import gzip
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from shardprep.errors import JobError, SourceError
from shardprep.sources.tables import join

QUERIES = "-7\twho\nq2\twhat\n"
COLLECTION = "5\tfivé\nD1\tone\n05\tpadded\n"
FILES = {"queries": QUERIES, "collection": COLLECTION}
IDS = [[-7, 5, "D1"], ["q2", "05", "5"]]
ROWS = [["who", "fivé", "one"], ["what", "padded", "fivé"]]
PASSAGES = [line.split("\t") for line in COLLECTION.splitlines()]


@pytest.mark.parametrize(
    "content",
    [
        IDS,
        [[-7.0, 5.0, "D1"], IDS[1]],
        "-7\t5\tD1\nq2\t 05\t5 \n",
        "qid\tpid+\tpid-\n-7\t5\tD1\nq2\t05\t5\n",
        [{"query": "x", "query_id": q, "pos_id": p, "neg_id": n} for q, p, n in IDS],
        [{"qid": q, "pos": [p, 99], "neg": [n]} for q, p, n in IDS],
        [{"query_id": q, "document_ids": passages} for q, *passages in IDS],
    ],
)
def test_ids_of_any_form_are_looked_up_as_given(read, content):
    found = read(content, **FILES)
    assert (found.rows, found.problems) == (ROWS, {})


def test_the_plan_stamps_all_three_files(scan):
    [item] = scan(IDS, **FILES).inputs
    assert [file.path for file in item.files] == ["triples", "queries", "collection"]


@pytest.mark.parametrize(
    "collection",
    [
        "\ufeff" + COLLECTION.replace("\n", "\r\n\r\n").rstrip(),
        COLLECTION.replace("\n", "\r"),
        COLLECTION.encode("utf-16"),
        gzip.compress(COLLECTION.encode()),
        COLLECTION * 2,
        "Passages\n\nID\tText\n" + COLLECTION,
        "passage\t\tpid\n" + "".join(f"{text}\tx\t{key}\n" for key, text in PASSAGES),
        [{"_id": key, "title": "", "text": text} for key, text in PASSAGES],
        json.dumps([{"id": key, "text": text} for key, text in PASSAGES], indent=1),
    ],
)
def test_a_collection_saved_another_way_gives_the_clean_result(read, scan, collection):
    queries = [{"qid": -7, "question": "who"}, {"qid": "q2", "question": "what"}]
    found = read(IDS, queries=queries, collection=collection)
    assert (found.rows, found.warnings) == (ROWS, [])
    assert not scan(IDS, queries=queries, collection=collection).survey.sequential


@pytest.mark.parametrize(
    "collection",
    [
        "1\ta\tT\tlater\n2\tb\n",
        "id\ttext\ttitle\n1\ta\tT\n2\tb\n",
        [{"_id": "1", "title": "T", "text": "a"}, {"_id": 2, "text": "b"}],
    ],
)
def test_a_title_goes_before_its_passage_but_never_before_a_query(read, collection):
    assert read([[0, 1, 2]], queries="0\tq\tx\n", collection=collection).rows == [
        ["q", "T | a", "b"]
    ]


def test_scores_stay_with_their_passages(read):
    good = [-7, [5, 1.5], ["D1", -2]]
    bad = [
        [-7, 5, 5],
        [-7, [5, 1], [5, 1e39]],
        [-7, [5, "x"], [5, 1]],
        [-7, [5, 1]],
        [-7, [5, 1], 5],
    ]
    found = read([good, *bad, [*good, [404, None]], good], **FILES)
    assert (found.scored, found.scores) == (True, [1.5, -2.0] * 3)
    assert (found.numbers, found.counts) == ([0, 6, 7], {"cut_passages": 1})
    reasons = ["no scores", "float32", "not a number", "found 1", "[passage, score]"]
    assert all(part in whole for part, whole in zip(reasons, found.problems.values(), strict=True))
    assert "has scores" in read([IDS[0], good], **FILES).problems[2]


def test_an_unknown_id_is_named(read):
    assert read([IDS[0], [8, 5, 5], [-7, 5, "d1"], [-7, 5.5, True]], **FILES).problems == {
        2: 'query id "8" is not in queries',
        3: 'passage id "d1" is not in collection',
        4: "the positive is 5.5, which is not an id",
    }


@pytest.mark.parametrize(
    ("collection", "reason"),
    [
        ("1\ta\n2\tcaf\udce9\n", "collection line 2: byte 0xE9"),
        ("1\ta\n\n2\t\n", "collection line 3: the text is empty"),
        ("1\ta\n2\n", "line 2 has no readable id and text"),
        ("id\ttext\n1\ta\n2\tb\tc\n", "collection line 3: expected 2"),
        ('{"id": 1, "text": "a"}\n{"id": 2, "text": "b\n', "collection line 2: not valid JSON"),
        ('{"id": 1, "text": "a"}\n{"te\n', "line 2 has no readable id"),
    ],
)
def test_a_bad_collection_line_costs_only_the_rows_that_use_it(read, collection, reason):
    found = read([[-7, 1, 2], [-7, 1, 1]], queries=QUERIES, collection=collection)
    assert found.numbers == [1]
    assert reason in found.problems[1]


@pytest.mark.parametrize(
    ("collection", "message"),
    [
        (COLLECTION + "\n5\tother\n", 'collection line 5: passage id "5" is also on line 1'),
        ("", "collection is empty"),
        ('"5"\t"five"\n', "pass --unquote"),
        ("5.0\tfive\n", 'first id in .*collection is "5.0"'),
        ("id\ttext\n", "collection has no rows"),
        ("5,five\n", "collection line 1: there is no tab"),
        ([{"key": 5, "words": "five"}], "collection line 1: the id is missing"),
        (QUERIES, 'triples line 1: passage id "5" is not in collection'),
    ],
)
def test_a_collection_that_cannot_serve_is_refused(read, collection, message):
    with pytest.raises(SourceError, match=message):
        read(IDS, queries=QUERIES, collection=collection)


def test_quoting_in_a_collection_is_counted_or_undone(read):
    files = {"queries": QUERIES, "collection": '1\t"a ""b"""\n2\tc\n'}
    assert read([[-7, 2, 1], [-7, 2, 2]], **files).counts == {"quoted": 1}
    assert read([[-7, 2, 1]], unquote=True, **files).rows == [["who", "c", 'a "b"']]


def test_ids_with_one_hash_are_told_apart(read, monkeypatch):
    monkeypatch.setattr(join, "hash_id", lambda key: 1)
    found = read([*IDS, [-7, 5, 6]], **FILES)
    assert (found.rows, list(found.problems)) == (ROWS, [3])


def test_the_index_holds_no_text(scan):
    collection = "".join(f"{number}\t{'x' * 200}\n" for number in range(5000))
    survey = scan([[-7, 1, 2]], queries=QUERIES, collection=collection).survey
    assert len(pickle.dumps(survey.for_workers)) < 120_000


def test_a_compressed_collection_is_unpacked_once_for_workers_without_the_drivers_copy(
    scan, tmp_path
):
    planned = scan(IDS, queries=QUERIES, collection=gzip.compress(COLLECTION.encode()))
    shutil.rmtree(planned.survey.scratch)
    packed = pickle.dumps(replace(planned.survey, scratch=str(tmp_path / "elsewhere")))

    def work(_):
        [record, _] = planned.encoder(pickle.loads(packed))(*planned.inputs)
        return record.arrays["lengths"].tolist()

    with ThreadPoolExecutor(4) as pool:
        lengths = [[len(text.encode()) for text in row] for row in ROWS]
        assert list(pool.map(work, range(4))) == [lengths] * 4
    copies = [path.read_text() for path in (tmp_path / "elsewhere").iterdir()]
    assert list(filter(None, copies)) == [COLLECTION]


def test_a_collection_that_changes_never_gives_another_text(scan, folder):
    planned = scan(IDS, **FILES)
    with open(folder / "collection", "r+b") as file:
        file.write(b"6")
    with pytest.raises(JobError, match="collection changed"):
        list(planned.encoder()(*planned.inputs))


@pytest.mark.parametrize(
    ("collection", "passage", "warning"),
    [
        ("1\ta\t\n2\tb\t\n", " | a", "empty title"),
        ("id\ttitle\n1\ta\n", "a", '"title" is read as the text'),
        ("1\ta\nbroken in two\n", "a", "line 2: no id and text"),
    ],
)
def test_a_doubtful_collection_gets_a_warning(read, collection, passage, warning):
    found = read([[-7, 1, 1]], queries=QUERIES, collection=collection)
    assert found.rows == [["who", passage, passage]]
    assert warning in found.warnings[0]


def test_a_quoted_tab_that_passes_for_a_title_is_counted(read):
    assert read([[-7, 1, 1]], queries=QUERIES, collection='1\t"a\tb"\n').counts == {"quoted": 1}


def test_a_tab_at_the_end_of_each_row_is_not_taken_for_a_negative(read):
    with pytest.raises(SourceError, match="Remove the tabs at the ends"):
        read("1\t7\t8\t\n", queries="1\tq\n", collection="7\ta\n8\tb\n")


@pytest.mark.parametrize(
    ("header", "line"), [("", '{{"text": "{}", "id": {}}}\n'), ("text\tid\n", "{}\t{}\n")]
)
def test_an_overlong_text_before_its_id_costs_only_the_rows_that_need_it(read, header, line):
    lines = [line.format(text, number) for number, text in enumerate(["a", "b", "c" * 200])]
    found = read(
        "1\t0\t1\n1\t0\t2\n",
        queries="1\tq\n",
        collection=header + "".join(lines),
        max_line_length=100,
    )
    assert found.rows == [["q", "a", "b"]]
    assert "--max-line-length" in found.problems[2]


def test_a_second_header_in_another_order_is_refused_in_a_collection(read):
    collection = "id\ttext\ttitle\n5\tfive\tA\nid\ttitle\ttext\nD1\tB\tone\n"
    with pytest.raises(SourceError, match="line 3: a second header"):
        read(IDS, queries=QUERIES, collection=collection)
