import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from shardprep.errors import SourceError
from shardprep.recipes.triples.sources import find_remainder

ROWS = [[f"query {n}", f"yes {n} " + "y" * (n % 400), f"no {n}"] for n in range(3000)]
NAMES = ["query", "positive", "negative"]


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in [NAMES, *rows]).encode()


def jsonl(rows):
    return "\r\n".join(map(json.dumps, rows)).encode()


def gzipped(rows):
    return gzip.compress(tsv(rows).rstrip(), 1)


def utf16(rows):
    return tsv(rows).decode().encode("utf-16")


def parquet(rows):
    file = io.BytesIO()
    table = pyarrow.Table.from_pylist([dict(zip(NAMES, row, strict=True)) for row in rows])
    pyarrow.parquet.write_table(table, file, row_group_size=1 + len(rows) // 3)
    return file.getvalue()


every_form = pytest.mark.parametrize("form", [tsv, jsonl, gzipped, utf16, parquet])


@pytest.fixture
def append(source, gather, scratch):
    """Reads what no earlier call in this test has read."""
    marks = []

    def append(content, limit=None, **options):
        examined = source(content, **options)
        start, stop, mark, continues = find_remainder("new", examined, marks, limit)
        marks.append(json.loads(json.dumps(mark)))
        spans = list(examined.spans(start, stop, 50, limit))
        found = gather(map(examined.reader(scratch), spans))
        found.continues, found.spans = continues, spans
        return found

    return append


@every_form
def test_a_growing_file_gives_each_row_and_line_once(append, read, form):
    jobs = [append(form(ROWS[:count])) for count in (1, 30, 30, 2000, 30, 3000)]
    assert [row for job in jobs for row in job.rows] == ROWS
    assert [job.continues for job in jobs] == [None, 0, None, 1, None, 3]
    assert jobs[2].spans == jobs[4].spans == []
    assert sum(job.lines for job in jobs) == read(form(ROWS), 500).lines


@every_form
def test_a_limit_counts_new_rows_and_the_next_job_goes_on_from_there(append, form):
    jobs = [append(form(ROWS[:60]), limit) for limit in (1, 20, 10**30, 5, None)]
    assert [job.rows for job in jobs] == [ROWS[:1], ROWS[1:21], ROWS[21:60], [], []]


@every_form
def test_another_file_is_taken_whole_and_the_first_can_still_grow(append, form):
    append(form(ROWS[:60]), limit=5)
    other = append(form(ROWS[5:60]))
    assert (other.rows, other.continues) == (ROWS[5:60], None)
    grown = append(form(ROWS[5:70]))
    assert (grown.rows, grown.continues) == (ROWS[60:70], 1)


def test_a_file_is_known_however_it_is_compressed(append):
    append(tsv(ROWS[:2000]))
    assert append(gzip.compress(tsv(ROWS[:2500]))).rows == ROWS[2000:2500]
    assert append(tsv(ROWS)).rows == ROWS[2500:]


@every_form
@pytest.mark.parametrize(
    "rows",
    [
        ROWS[:999],
        [["an", "edited", "row"], *ROWS[1:1100]],
        ROWS[:500] + ROWS[501:1100],
        [*ROWS[:999], ["another", "last", "row"], *ROWS[1000:1100]],
        ROWS[:1] + ROWS[2000:],
    ],
)
def test_a_file_that_only_begins_like_an_earlier_one_is_refused(append, form, rows):
    append(form(ROWS[:1000]))
    with pytest.raises(SourceError, match=r"new begins like .*\nAppend a file of only the new"):
        append(form(rows))


def test_a_file_that_forks_from_an_older_copy_is_refused(append):
    append(tsv(ROWS[:10]))
    append(tsv(ROWS[:20]))
    with pytest.raises(SourceError, match="shorter"):
        append(tsv(ROWS[:15]))


def test_the_same_rows_as_parquet_are_refused(append):
    append(tsv(ROWS[:10]))
    with pytest.raises(SourceError, match="Parquet"):
        append(parquet(ROWS[:20]))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_row_that_was_read_half_written_is_refused(append, pack):
    append(pack(tsv(ROWS[:20])[:-2]))
    with pytest.raises(SourceError, match="unfinished"):
        append(pack(tsv(ROWS[:30])))


def test_blank_lines_are_nothing_new(append):
    append(tsv(ROWS[:5]).rstrip())
    assert append(tsv(ROWS[:5]) + b"\n \n").spans == []


def test_the_same_ids_into_other_texts_are_other_rows(append):
    append("1\t2\t3\n", queries="1\twho\n", collection="2\tyes\n3\tno\n")
    found = append("1\t2\t3\n", queries="1\twer\n", collection="2\tja\n3\tnein\n")
    assert found.rows == [["wer", "ja", "nein"]]


def test_a_limit_never_gives_more_spans_than_the_writer_keeps(source, plan):
    rows = [["q", "p" * 5000, "n"]] * 2 + [["q", "p", "n"]] * 500
    assert len(plan(source(tsv(rows)), 1, limit=2)) <= 2
