import bz2
import gzip
import json
import tracemalloc
from contextlib import contextmanager
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardprep.errors import BadInputError, SourceError
from shardprep.interface.limits import Limits
from shardprep.sources.sidecars import parse_sidecar
from shardprep.sources.tables import read_lines, read_rows
from shardprep.sources.tables.jsonl import JsonArray
from shardprep.sources.tables.ranges import LineRanges, TableFile, TextFile

SMALL = Limits(max_line_length=1000)
LONG = b"x" * 20_000_000


@contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < len(LONG) / 3
    finally:
        tracemalloc.stop()


def rows_of(path, limits=SMALL, **columns):
    return list(read_rows(path, required=["image_path"], limits=limits, **columns))


def in_ranges(path):
    ranges = LineRanges(TextFile(TableFile.at(path), None, SMALL))
    pieces = [ranges.read(at, at + 100_000)[1] for at in range(0, len(LONG) + 100_000, 100_000)]
    return b"".join(pieces).splitlines()


READERS = {
    "lines": lambda path: list(read_lines(path, None, SMALL)),
    "rows": rows_of,
    "bytes": lambda path: list(TextFile(TableFile.at(path), None, SMALL).lines()),
}


@pytest.fixture(
    params=[bytes, partial(gzip.compress, compresslevel=1), partial(bz2.compress, compresslevel=1)],
    ids=["plain", "gzip", "bzip2"],
)
def store(request, tmp_path):
    def store(data):
        (tmp_path / "table").write_bytes(request.param(data))
        return str(tmp_path / "table")

    return store


def test_a_file_without_a_newline_is_refused_unread(store):
    path = store(LONG)
    for read in READERS.values():
        with in_little_memory(), pytest.raises(SourceError, match=r"line 1: .* --max-line-length"):
            read(path)


def test_a_long_line_is_never_held_and_the_next_is_whole(store):
    path = store(b"image_path\n" + LONG + b"\nlast")
    with in_little_memory():
        assert READERS["lines"](path)[2] == (3, "last", None)
        assert [row.fields for row in rows_of(path)] == [{}, {"image_path": "last"}]
        assert READERS["bytes"](path)[2] == (len(LONG) + 16, b"last")
        assert in_ranges(path)[::2] == [b"image_path", b"last"]


def test_an_array_on_one_line_is_limited_by_its_elements(store):
    elements = [{"image_path": f"{number}.png"} for number in range(5000)]
    assert [row.fields for row in rows_of(store(json.dumps(elements).encode()))] == elements
    path = store(b'[{"image_path": "a"},\n{"image_path": "' + LONG + b'"}]')
    with in_little_memory(), pytest.raises(SourceError, match=r"line 2: .* --max-line-length"):
        rows_of(path)


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, max_size=5), st.integers(1, 9))
def test_an_array_gives_its_elements_wherever_its_chunks_end(values, size):
    text = json.dumps(values)
    chunks = (text[at : at + size] for at in range(1, len(text), size))
    found = [element for _, element in JsonArray("a.json", "[", 0, chunks, Limits())]
    assert found == list(map(json.dumps, values))


def test_a_cell_of_many_lines_counts_as_one(tmp_path):
    (tmp_path / "a").write_text('image_path,text\na.png,"' + "some words\n" * 200 + '"\n')
    assert "--max-line-length" in rows_of(tmp_path / "a")[0].problem
    assert [row.problem for row in rows_of(tmp_path / "a", Limits())] == [None]


def test_deep_json_is_rejected_wherever_it_is_until_the_limit_is_raised(tmp_path):
    deep, raised = "[" * 200 + "]" * 200, Limits(max_json_depth=201)
    for text in (f'{{"image_path": "a", "labels": {deep}}}', f"image_path,labels\na,{deep}"):
        (path := tmp_path / "a").write_text(text)
        assert "--max-json-depth" in rows_of(path, nested=["labels"])[0].problem
        assert rows_of(path, raised, nested=["labels"])[0].fields["labels"] == json.loads(deep)
    with pytest.raises(BadInputError, match="--max-json-depth"):
        parse_sidecar("json", deep.encode(), SMALL)
    assert parse_sidecar("json", json.dumps(deep).encode(), SMALL) == deep
