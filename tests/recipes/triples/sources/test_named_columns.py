import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardprep.errors import SourceError

GOOD = {"query": "q", "pos": "p", "neg": "n"}


def parquet(rows, **options):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows) if type(rows) is list else rows, file, **options)
    return file.getvalue()


either_format = pytest.mark.parametrize("save", [list, parquet])


@either_format
@pytest.mark.parametrize(
    ("row", "scores"),
    [
        ({"anchor": "q", "negative_2": "n", "negative_1": "m", "positive": "p", "id": 1}, []),
        ({"Question ": "q", "Pos": ["p", "x"], "negatives": ["m", "n"]}, []),
        (GOOD | {"neg": ["m", "n"], "pos_scores": [], "neg_scores": None}, []),
        (GOOD | {"neg": ["m", "n"], "scores": [3, 2, 1]}, [3, 2, 1]),
        (GOOD | {"pos": ["p", "x"], "neg": ["m", "n"], "scores": [3, 9, 2, 1]}, [3, 2, 1]),
        (
            GOOD
            | {"pos": ["p", "x"], "neg": ["m", "n"], "pos_scores": [3, 9], "neg_scores": [2, 1]},
            [3, 2, 1],
        ),
    ],
)
def test_the_usual_names_are_recognised(read, save, row, scores):
    found = read(save([row]))
    assert (found.rows, found.scores) == ([["q", "p", "m", "n"]], scores)
    assert (found.nway, found.scored) == (3, bool(scores))


@either_format
def test_the_commonest_count_cuts_longer_rows_and_rejects_shorter_ones(read, save):
    rows = save([GOOD | {"neg": list(negatives)} for negatives in ("abc", "de", "f", "gh")])
    found = read(rows)
    assert (found.rows[0], found.numbers) == (["q", "p", "a", "b"], [0, 1, 3])
    assert (found.counts, list(found.problems)) == ({"cut_passages": 1}, [3])
    assert read(rows, nway=2).numbers == [0, 1, 2, 3]


@either_format
def test_columns_name_others_and_never_borrow_their_scores(read, save):
    assert read(save([{"a": "x", "b": "y", "c": "z"}]), columns=["c", "a", "b"]).rows == [[*"zxy"]]
    swapped = read(save([GOOD | {"scores": [1, 0]}]), columns=["query", "neg", "pos"])
    assert (swapped.rows, swapped.scored) == ([[*"qnp"]], False)
    assert '"scores" is not used' in swapped.warnings[0]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"query": "q", "pos": "p", "neg": "n', "not valid JSON"),
        ('{"query": "q", "pos": [], "neg": "n"}', "the positive is missing"),
        ('{"query": "", "pos": "p", "neg": "n"}', "the query is empty"),
        ('{"query": "q", "pos": "p", "neg": 5}', "the negative is 5, which is not text"),
        ('{"query": "q", "pos": "p"}', "the negative is not among"),
        ('{"query": "\\ud83d", "pos": "p", "neg": "n"}', "half of a character"),
        ('{"query": "\udce9", "pos": "p", "neg": "n"}', "--encoding"),
        ('{"query": "q", "pos": "p", "neg": "n", "scores": [1]}', "1 scores for 2 passages"),
        ("[1, 2, 3]", "--queries and --collection"),
        ("null", "expected a JSON object or array"),
    ],
)
def test_a_bad_json_row_costs_only_itself(read, line, reason):
    found = read(f"# exported\n{line}\n" + (json.dumps(GOOD) + "\n") * 2)
    assert (found.numbers, list(found.problems)) == ([1, 2], [2])
    assert reason in found.problems[2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"a": "x", "b": "y"}], 'line 1: the query is not among "a", "b".*--columns'),
        (parquet([{"query": "x", "reply": "y"}]), "the positive is not among.*--columns"),
        ([GOOD | {"question": "x"}], 'could be any of "query", "question"'),
        ([[1, [2, 0.5], [3, 0.1]]], "--queries and --collection"),
        (parquet([{"query": 1, "pos": 2, "neg": 3}]), "row 1: .*--queries and --collection"),
        (json.dumps([GOOD] * 2)[:-1], "the JSON array is broken"),
        (json.dumps(GOOD, indent=1), "one row on each line"),
        (parquet([GOOD])[:-9], "damaged or cut short"),
    ],
    ids=range(8),
)
def test_a_fault_in_the_whole_file_is_refused(read, content, message):
    with pytest.raises(SourceError, match=f"triples.*{message}"):
        read(content)


@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, lambda data: data.decode().encode("utf-16")]
)
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("shape", [list, lambda row: dict(zip(GOOD, row, strict=True))])
def test_a_json_array_gives_its_elements_and_names_a_bad_one_by_its_row(read, pack, indent, shape):
    rows = [[f"q{number}\n", "é", "" if number == 3 else "n"] for number in range(6)]
    found = read(pack(json.dumps(list(map(shape, rows)), indent=indent).encode()))
    assert (found.rows, found.numbers) == (rows[:3] + rows[4:], [0, 1, 2, 4, 5])
    assert found.places == {"triples row 4": "the negative is empty"}


def test_a_bad_text_in_a_json_array_costs_only_its_row(read):
    found = read('[\n["q", "a\nb", "n"],\n["q", "caf\udce9", "n"],\n["q", "p", "n"]\n]')
    assert found.numbers == [2]
    assert "not valid JSON" in found.problems[1]
    assert "0xE9" in found.problems[2]


def test_parquet_spans_cross_row_groups_in_any_order(read, scan):
    rows = [[f"q{number}", "p", "n"] for number in range(1500)]
    content = parquet([dict(zip(GOOD, row, strict=True)) for row in rows], row_group_size=700)
    assert read(content, 35_000, limit=1450).rows == rows[:1450]
    planned = scan(content, 35_000)
    encode = planned.encoder()

    def tokens(item):
        return [each.arrays["tokens"].tolist() for each in list(encode(item))[:-1]]

    assert len(planned.inputs) > 3
    assert list(map(tokens, planned.inputs[::-1]))[::-1] == list(map(tokens, planned.inputs))


@pytest.mark.parametrize("kind", [pa.binary(), pa.string()])
def test_invalid_bytes_in_parquet_cost_their_row(read, kind):
    texts = pa.array([b"a", b"\xe9", None, b"b"]).view(kind)
    found = read(parquet(pa.table(dict.fromkeys(GOOD, texts))))
    assert list(found.problems) == [2, 3]
    assert found.problems[2] == "a text is not valid UTF-8"
    assert found.problems[3].startswith("expected 2 passages, found 1")
    assert found.rows == [["a"] * 3, ["b"] * 3]
