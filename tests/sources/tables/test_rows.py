import json
import tracemalloc
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardprep.errors import OptionError, SourceError
from shardprep.interface.limits import Limits
from shardprep.sources.tables import read_rows

STARTS = [b"", b"image_path,score\n", b"c\timage_path\n", b'{"image_path":"a"}\n', b"["]
PIECES = [
    *(bytes([byte]) for byte in b'",;\t|\n\n\r {}[]:#\xe9\0'),
    *b'image_path "image_path": "score": a.png 1,234 NaN \\ud800 sep= ``` null'.split(),
]


@settings(max_examples=300)
@given(start=st.sampled_from(STARTS), pieces=st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_file_gives_storable_rows_or_a_refusal(rows, start, pieces):
    try:
        found = rows(start + b"".join(pieces))
    except SourceError as error:
        found = error
    if isinstance(found, SourceError):
        assert b"table.txt" in str(found).encode()
        return
    assert [row.number for row in found] == list(range(len(found)))
    assert all(row.problem or "image_path" in row.fields for row in found)
    assert json.dumps(found, allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("start", "row"),
    [("", '{{"image_path": "{}"}}\n'), ('image_path,c\n"unclosed\n', "{}.png,x\n")],
    ids=["jsonl", "csv"],
)
def test_rows_come_without_holding_the_file_in_memory(write, start, row):
    path = write(start + row.format("x" * 500) * 20_000)
    tracemalloc.start()
    try:
        found = read_rows(path, required=["image_path"], limits=Limits(max_line_length=10**6))
        assert sum(1 for _ in islice(found, 1100)) == 1100
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 2


def test_a_caller_must_name_a_required_column(rows):
    with pytest.raises(OptionError, match="required"):
        rows("a,b\n1,2\n", required=[])
