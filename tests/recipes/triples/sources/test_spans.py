import gzip
import random
import tracemalloc
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardprep.errors import JobError, SourceError
from shardprep.interface import Rejection

HEADER = "query\tpos\tneg"
FIELDS = ["a", "é b", "", " ", "7", "-1", '"', '"x"', '"5"', "Ã©", "\ufeffa", "\r", "x\r", "\1"]
FIELDS += ['"opens', 'closes"']
LINES = st.one_of(
    st.lists(st.sampled_from(FIELDS), min_size=3, max_size=3).map("\t".join),
    st.lists(st.sampled_from(FIELDS), max_size=4).map("\t".join),
    st.just(HEADER),
)


def joined(results):
    """Joins what consecutive spans gave, and numbers it from the start of the file."""
    tokens, lengths, numbers, problems, counts, lines = [], [], [], {}, Counter(), 0
    for *parts, tally in results:
        before = len(numbers) + len(problems)
        for part in parts:
            if isinstance(part, Rejection):
                problems[lines + part.line] = part.reason
            else:
                tokens += part.arrays["tokens"].tolist()
                lengths += part.arrays["lengths"].tolist()
                numbers += (before + part.ids).tolist()
        counts += tally.counts
        lines += tally.lines
    return tokens, lengths, numbers, problems, counts, lines


@settings(max_examples=150)
@given(
    lines=st.lists(LINES, max_size=12),
    cuts=st.sets(st.integers(1, 200), max_size=8),
    pack=st.sampled_from([bytes, gzip.compress]),
    unquote=st.booleans(),
)
@pytest.mark.slow
def test_results_depend_on_neither_the_cuts_nor_their_order(scan, lines, cuts, pack, unquote):
    content = "\n".join(["title", HEADER, *["q\tp\tn"] * 12, "\udcff", *lines])
    planned = scan(pack(content.encode(errors="surrogateescape")), unquote=unquote)
    encode = planned.encoder()

    def read(edges):
        return list(encode(planned.inputs[0]._replace(payload=(*edges, 1))))

    # The invalid byte makes a span that holds it go line by line, so both ways are compared.
    spans = list(pairwise([0, *sorted(cuts | {94}), 10_000]))
    backwards = list(map(read, reversed(spans)))
    assert joined(reversed(backwards)) == joined([read((0, 10_000))])


def test_a_tab_between_quotes_never_stands_in_for_a_missing_field(read):
    found = read('q\tp\tn\nq\t"one\ttext"\nr\tp\tn\n', None, unquote=True)
    assert found.rows == [["q", "p", "n"], ["r", "p", "n"]]
    assert found.problems == {2: "expected 3 tab-separated fields, found 2"}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("limit", [1, 2, 3, 4, 99])
def test_a_limit_covers_exactly_the_first_rows_good_or_bad(read, pack, limit):
    content = f"{HEADER}\n\na\tp\tn\nbad\n\n{HEADER}\nb\tp\tn\nc\tp\tn"
    found = read(pack(content.encode()), 1, limit=limit)
    assert found.numbers == [number for number in (0, 2, 3) if number < limit]
    assert len(found.problems) == (limit > 1)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_workers_that_take_turns_read_every_row_once(read, scan, pack):
    rows = [[f"q{n}", "p" * (1 + n % 100), "n" * (40_000 if n == 7 else 1)] for n in range(3000)]
    content = pack("\n".join(map("\t".join, rows)).encode())
    assert read(content, 30_000, workers=3).rows == rows
    survey = scan(content, 30_000).survey
    assert 1500 < survey.rows < 4000
    assert survey.sequential == (pack is not bytes)


def test_a_plain_file_is_planned_from_its_size(scan, tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.write(b"query one\tpositive\tnegative\n" * 5000)
        file.truncate(3 << 30)
    scan("q\tp\tn\n")  # Importing takes memory too.
    tracemalloc.start()
    try:
        *_, last = scan(tmp_path / "huge").inputs
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert last.payload[1] == 3 << 30
    assert peak < 10 << 20


def test_a_truncated_file_fails_while_planning(scan):
    text = "".join(f"q\tp\t{random.Random(n).random()}\n" for n in range(20_000))
    with pytest.raises(SourceError, match="cut short"):
        scan(gzip.compress(text.encode())[:-100])


def test_a_file_that_changes_fails_the_job(scan):
    planned = scan("q\tp\tn\n")
    encode = planned.encoder()
    with open(planned.source, "a") as file:
        file.write("more")
    with pytest.raises(JobError, match="changed"):
        list(encode(*planned.inputs))
