import datetime
import os
import threading
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardprep.errors import SourceError
from shardprep.sources.tables import TableRow, place_word, read_rows


@pytest.fixture
def parquet(tmp_path):
    def parquet(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "table", **options)
        return tmp_path / "table"

    return parquet


def rows_of(path):
    return list(read_rows(path, required=["image_path"], optional=["id"], numeric=["score"]))


def test_rows_are_checked_as_in_any_table_and_placed_by_their_number(parquet):
    path = parquet({"Image Path": ["a", None, "c"], "score": ["1,5", "2", "x"], "n": [1, 2, None]})
    assert rows_of(path) == [
        TableRow(0, 1, {"image_path": "a", "score": 1.5, "n": 1}),
        TableRow(1, 2, {"score": 2.0, "n": 2}, "no value for image_path"),
        TableRow(2, 3, {"image_path": "c", "n": None}, 'score "x" is not a number'),
    ]
    assert place_word(path) == "row"


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        ([b"caf\xc3\xa9"], "café"),
        ([float("nan")], None),
        ([Decimal("1.25")], 1.25),
        ([datetime.datetime(2024, 2, 1, 3, 4)], "2024-02-01T03:04:00"),
        ([datetime.timedelta(minutes=1)], 60.0),
        ([{"on": [datetime.date(2024, 2, 1)]}], {"on": ["2024-02-01"]}),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), [["k", 1]]),
    ],
)
def test_values_become_json(parquet, stored, value):
    [row] = rows_of(parquet({"image_path": ["a"], "x": stored}))
    assert (row.fields["x"], row.problem) == (value, None)


@pytest.mark.parametrize(
    ("stored", "reason"),
    [
        ([b"a", b"\xff", b"c"], '"x" holds bytes that are not UTF-8'),
        (pa.array([b"a", b"\xff", b"c"]).view(pa.string()), "not valid UTF-8"),
        (pa.array([0, 2**30, 1], pa.date32()), "a value cannot be read"),
    ],
)
def test_a_value_that_json_cannot_hold_costs_only_its_row(parquet, stored, reason):
    first, bad, last = rows_of(parquet({"image_path": [*"abc"], "x": stored}))
    assert (first.problem, last.problem) == (None, None)
    assert reason in bad.problem


def test_a_file_without_the_column_or_without_rows_is_refused(parquet):
    with pytest.raises(SourceError, match=r'table: there is no column "image_path"; found "file"'):
        rows_of(parquet({"file": ["a"]}))
    with pytest.raises(SourceError, match="table has no rows"):
        rows_of(parquet({"image_path": pa.array([], pa.string())}))


def test_memory_follows_a_batch_and_not_the_row_group(parquet):
    path = parquet({"image_path": [f"{number:01000}" for number in range(30_000)]})
    before, peak = pa.total_allocated_bytes(), 0
    for row in read_rows(path, required=["image_path"]):
        assert int(row.fields["image_path"]) == row.number
        peak = max(peak, pa.total_allocated_bytes() - before)
    assert row.number == 29_999
    assert peak < 10_000_000


def test_asking_for_the_place_word_takes_nothing_from_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=["image_path\na\n"], daemon=True)
    writer.start()
    assert place_word(pipe) == place_word(tmp_path / "absent") == "line"
    assert rows_of(pipe) == [TableRow(0, 2, {"image_path": "a"})]
