import gzip
import pickle
import random
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardprep.errors import JobError, SourceError
from shardprep.media.audio.span import Span

HEADER = "query\tpos\tneg"
FIELDS = ["a", "é b", "", " ", "7", "-1", '"', '"x"', '"5"', "Ã©", "\ufeffa", "\r", "x\r", "\1"]
FIELDS += ['"opens', 'closes"']
LINES = st.one_of(
    st.lists(st.sampled_from(FIELDS), min_size=3, max_size=3).map("\t".join),
    st.lists(st.sampled_from(FIELDS), max_size=4).map("\t".join),
    st.just(HEADER),
)


@settings(max_examples=150)
@given(
    lines=st.lists(LINES, max_size=12),
    cuts=st.sets(st.integers(1, 200), max_size=8),
    pack=st.sampled_from([bytes, gzip.compress]),
    unquote=st.booleans(),
)
@pytest.mark.slow
def test_results_depend_on_neither_the_cuts_nor_their_order(
    source, gather, lines, cuts, pack, unquote
):
    content = "\n".join(["title", HEADER, *["q\tp\tn"] * 12, "\udcff", *lines])
    content = content.encode(errors="surrogateescape")
    examined = source(pack(content), unquote=unquote)
    read = examined.reader("")
    # The invalid byte makes a span that holds it go line by line, so both ways are compared.
    spans = [Span(*edges, 1) for edges in pairwise([0, *sorted(cuts | {94}), 10_000])]
    backwards = [read(span) for span in reversed(spans)]
    assert gather(reversed(backwards)) == gather([read(Span(0, 10_000, 1))])


def test_a_tab_between_quotes_never_stands_in_for_a_missing_field(read):
    found = read('q\tp\tn\nq\t"one\ttext"\nr\tp\tn\n', rows_per_span=9, unquote=True)
    assert found.rows == [["q", "p", "n"], ["r", "p", "n"]]
    assert found.problems == {2: "expected 3 tab-separated fields, found 2"}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("limit", [0, 1, 2, 3, 4, 99])
def test_a_limit_covers_exactly_the_first_rows_good_or_bad(read, pack, limit):
    found = read(pack(f"{HEADER}\n\na\tp\tn\nbad\n\n{HEADER}\nb\tp\tn\nc\tp\tn".encode()), 1, limit)
    assert found.numbers == [number for number in (0, 2, 3) if number < limit]
    assert len(found.problems) == (limit > 1)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_workers_that_take_turns_read_every_row_once(source, gather, plan, pack):
    rows = [[f"q{n}", "p" * (1 + n % 300), "n" * (90_000 if n == 7 else 1)] for n in range(3000)]
    examined = source(pack("\n".join(map("\t".join, rows)).encode()))
    readers = [pickle.loads(pickle.dumps(examined)).reader("") for _ in range(3)]
    spans = plan(examined, 100)
    assert gather(readers[at % 3](span) for at, span in enumerate(spans)).rows == rows
    assert 2000 < sum(span.rows for span in spans) < 4000
    assert examined.sequential == (pack is not bytes)


def test_a_plain_file_is_planned_from_its_size(source, plan, tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.write(b"query one\tpositive\tnegative\n" * 5000)
        file.truncate(30 << 30)
    tracemalloc.start()
    try:
        *_, last = plan(source(tmp_path / "huge"), 1 << 20)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert last.stop == 30 << 30
    assert peak < 10 << 20


def test_a_truncated_file_fails_while_planning(source, plan):
    text = "".join(f"q\tp\t{random.Random(n).random()}\n" for n in range(20_000))
    examined = source(gzip.compress(text.encode())[:-100])
    with pytest.raises(SourceError, match="cut short"):
        plan(examined, 100)


def test_a_file_that_changes_fails_the_job(source):
    examined = source("q\tp\tn\n")
    read = examined.reader("")
    with open(examined.files[0], "a") as file:
        file.write("more")
    with pytest.raises(JobError, match="changed"):
        read(Span(0, 6, 1))
