import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

import shardprep
from shardprep.errors import SourceError

ROWS = [[f"query {n}", f"yes {n} " + "y" * (n % 150), f"no {n}"] for n in range(3000)]
NAMES = ["query", "positive", "negative"]


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in [NAMES, *rows]).encode()


def jsonl(rows):
    return "\r\n".join(map(json.dumps, rows)).encode()


def array(rows):
    return json.dumps(rows, indent=1).encode()


def gzipped(rows):
    return gzip.compress(tsv(rows).rstrip(), 1)


def utf16(rows):
    return tsv(rows).decode().encode("utf-16")


def parquet(rows):
    file = io.BytesIO()
    table = pyarrow.Table.from_pylist([dict(zip(NAMES, row, strict=True)) for row in rows])
    pyarrow.parquet.write_table(table, file, row_group_size=1 + len(rows) // 3)
    return file.getvalue()


every_form = pytest.mark.parametrize("form", [tsv, jsonl, array, gzipped, utf16, parquet])


@pytest.fixture
def append(read, tmp_path):
    """Appends to one dataset, and gives the rows that this adds."""
    held = []

    def append(content, limit=None, **options):
        found = read(content, 100_000, tmp_path / "out", append=bool(held), limit=limit, **options)
        assert found.rows[: len(held)] == held
        found.rows = found.rows[len(held) :]
        held.extend(found.rows)
        return found

    return append


@every_form
def test_a_growing_file_gives_each_row_and_line_once(append, read, form):
    rows = [["", "p", "n"] if at in (20, 1500, 2500) else row for at, row in enumerate(ROWS)]
    jobs = [append(form(rows[:count])) for count in (1, 30, 30, 2000, 30, 3000)]
    assert [len(job.rows) for job in jobs] == [1, 28, 0, 1969, 0, 999]
    whole = read(form(rows), None)
    assert [row for job in jobs for row in job.rows] == whole.rows
    assert (jobs[-1].places, jobs[-1].numbers) == (whole.places, whole.numbers)


@every_form
def test_a_limit_counts_new_rows_and_the_next_job_goes_on_from_there(append, form):
    jobs = [append(form(ROWS[:60]), limit) for limit in (1, 20, 10**30, 5, None)]
    assert [job.rows for job in jobs] == [ROWS[:1], ROWS[1:21], ROWS[21:60], [], []]


@every_form
def test_another_file_is_taken_whole_and_the_first_can_still_grow(append, form):
    append(form(ROWS[:60]), limit=5)
    assert append(form(ROWS[5:60])).rows == ROWS[5:60]
    assert append(form(ROWS[5:70])).rows == ROWS[60:70]


@pytest.mark.parametrize(
    ("form", "end", "digest"),
    [
        (tsv, 644, "acfd19174d2fb4c2acfd19174d2fb4c2"),
        (parquet, 20, "4e781625032157db5d66eacb7d80d3b9"),
    ],
)
def test_a_watermark_is_the_one_that_released_datasets_hold(scan, form, end, digest):
    mark = scan(form(ROWS[:20])).survey.mark
    assert (mark["end"], mark["digest"], mark["opening"][0]) == (end, digest, "fc60bfb0e4f78661")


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
def test_a_file_that_only_begins_like_an_earlier_one_is_refused(job, tmp_path, form, rows):
    shardprep.prepare(*job(form(ROWS[:1000])), tmp_path / "out", workers=1)
    with pytest.raises(SourceError, match=r"triples begins like .*\nAppend a file of only the new"):
        shardprep.prepare(*job(form(rows)), tmp_path / "out", workers=1, append=True)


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
    assert append(tsv(ROWS[:5]) + b"\n \n").rows == []


def test_the_same_ids_into_other_texts_are_other_rows(append):
    append("1\t2\t3\n", queries="1\twho\n", collection="2\tyes\n3\tno\n")
    found = append("1\t2\t3\n", queries="1\twer\n", collection="2\tja\n3\tnein\n")
    assert found.rows == [["wer", "ja", "nein"]]


def test_a_limit_never_gives_more_spans_than_the_writer_keeps(scan):
    rows = [["q", "p" * 5000, "n"]] * 2 + [["q", "p", "n"]] * 500
    assert len(scan(tsv(rows), 1, limit=2).inputs) <= 2
