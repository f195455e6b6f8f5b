"""How far a job read into which table, so that an append takes no row twice.

A table is known by its content, under any name and however it is compressed. Watermarks are stored
in a dataset's plan, so the way in which their digests are made is part of the format.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_hexdigest, xxh3_128

from shardprep.errors import SourceError
from shardprep.interface import Survey
from shardprep.sources.tables.arrow import reopen_columnar
from shardprep.sources.tables.parquet import ColumnarFile
from shardprep.sources.tables.ranges import TextFile
from shardprep.sources.tables.spans import ParquetTable, SpanTable

_OPENING_ROWS = 16
_WINDOW_BYTES = 1 << 16
_WINDOW_ROWS = 256
_WHOLE = sys.maxsize

Opening = Sequence[tuple[int, str]]
"""For each of a table's first good rows: where it ends, and a digest that no format affects."""


class Watermark(NamedTuple):
    """This says that a table has been read up to `end`."""

    unit: str  # What `end` counts: bytes of UTF-8 text, or Parquet rows.
    end: int
    digest: str  # Of the table up to there.
    opening: list[str]  # The digests of the first rows that were taken.


class Remainder(NamedTuple):
    """A job takes this range of a table."""

    start: int
    stop: int
    most_spans: int | None  # The writer applies --limit to inputs too, so more would lose rows.


class Watermarks:
    """Finds what the earlier jobs left of each table, and notes in the survey what this one takes.

    The writer adds up the lines of a job's spans, which gives a line's number only if they are all
    of one file. Where `writer_counts_lines` is false, whoever rejects a row must find its line.
    """

    def __init__(self, survey: Survey, several_tables: bool) -> None:
        self._survey = survey
        self._rows_left = survey.limit
        self._known = [
            Watermark(**mark) for job in survey.earlier for mark in job.get("tables", [job])
        ]
        self.writer_counts_lines = not several_tables and all(
            "tables" not in job for job in survey.earlier
        )
        if not self.writer_counts_lines:
            survey.mark = {"tables": []}

    @property
    def limit_reached(self) -> bool:
        return self._rows_left == 0

    def take(self, table: SpanTable, opening: Opening) -> Remainder:
        """Take the rows that no earlier job took, or as many as `--limit` allows, good or bad.

        A limit is found by reading that far. Without one, only a streamed file is read through.
        A table that begins like a known one but is not that one, grown or not, is a `SourceError`.
        """
        limit, digests = self._rows_left, [digest for _, digest in opening]
        alike = self._beginning_like(digests)
        ends = [mark.end for mark in alike.values() if mark.unit == table.unit]
        found = _prefixes(table, [*ends, *([_WHOLE] if limit is None else [])])
        last = _last_to_read(table, alike, found) if alike else None
        start = 0 if last is None else alike[last].end
        ended = limit is None and found[_WHOLE].size == start
        if last is not None and (ended or not _has_rows_after(table, start)):
            if self.writer_counts_lines:
                self._survey.mark = alike[last]._asdict()
            return Remainder(start, start, limit)
        if limit is None:
            taken = found[_WHOLE]
        else:
            rows, end = table.skip_rows(start, limit)
            [taken] = _prefixes(table, [end]).values()
            self._rows_left, limit = limit - rows, limit if self.writer_counts_lines else rows
        kept = max(min(sum(end <= taken.size for end, _ in opening), _OPENING_ROWS), 1)
        self._note(Watermark(table.unit, taken.size, taken.digest, digests[:kept]), last)
        return Remainder(start, taken.size, limit)

    def _note(self, mark: Watermark, continues: int | None) -> None:
        if self.writer_counts_lines:
            self._survey.mark, self._survey.continues = mark._asdict(), continues
            return
        self._survey.mark["tables"].append(mark._asdict())
        if continues is not None:  # A second copy of the grown table must not add its rows again.
            self._known.append(mark)

    def _beginning_like(self, digests: list[str]) -> dict[int, Watermark]:
        # The first row alone does not decide, as it may be the one that was edited.
        is_here = set(digests).__contains__
        return {
            number: mark
            for number, mark in enumerate(self._known)
            if digests[0] == mark.opening[0]
            or 2 * sum(map(is_here, mark.opening)) > len(mark.opening)
        }


class _Prefix(NamedTuple):
    size: int  # Less than was asked for, if the table is shorter.
    digest: str  # Of its start, its end, and ever sparser windows between: 3 MB of a terabyte.
    ends_a_line: bool  # False if the file's next bytes add to the prefix's last line.


def _last_to_read(table: SpanTable, alike: dict[int, Watermark], found: dict[int, _Prefix]) -> int:
    held = {number: found[mark.end] for number, mark in alike.items() if mark.unit == table.unit}
    matching = [number for number, prefix in held.items() if prefix.digest == alike[number].digest]
    furthest = max(alike, key=lambda number: alike[number].end)
    if matching:
        last = max(matching, key=lambda number: alike[number].end)
        end = alike[last].end
        # Short of the furthest, it may be an older copy of a file that has grown since.
        if held[last].ends_a_line and (
            end == alike[furthest].end or not _has_rows_after(table, end)
        ):
            return last
    raise SourceError(
        f"{table.stored.name} begins like a file that is already in the dataset, but "
        f"{_difference(alike[furthest], held.get(furthest))}.\n"
        "Append a file of only the new rows, or prepare the dataset again with --overwrite."
    )


def _has_rows_after(table: SpanTable, end: int) -> bool:
    return table.skip_rows(end, 1)[0] > 0


def _difference(mark: Watermark, prefix: _Prefix | None) -> str:
    if prefix is None:
        return "only one of the two is Parquet"
    if prefix.size < mark.end:
        return f"is shorter than the {mark.end:,} {mark.unit} that were read of that"
    if prefix.digest == mark.digest:
        return "the last line that was read of that was unfinished, and has grown since"
    return f"differs within the {mark.end:,} {mark.unit} that were read of that"


# Digests of a table up to given ends


def _prefixes(table: SpanTable, ends: Iterable[int]) -> dict[int, _Prefix]:
    ascending = sorted(set(ends))
    found: Iterable[_Prefix]
    if isinstance(table, ParquetTable):
        file = reopen_columnar(table.stored)
        found = (_parquet_prefix(table, file, min(end, table.count)) for end in ascending)
    elif table.streamed:
        found = _streamed_prefixes(table.file, ascending)
    else:
        found = (_plain_prefix(table.file, end) for end in ascending)
    return dict(zip(ascending, found, strict=True))


def _parquet_prefix(table: ParquetTable, file: ColumnarFile, end: int) -> _Prefix:
    """Digest the parsed rows and not the bytes, as a file that has grown was written anew."""
    digest, start, last = xxh3_128(), 0, max(end - _WINDOW_ROWS, 0)
    while True:
        digest.update(ascii(table.parse_rows(file, start, min(start + _WINDOW_ROWS, end))).encode())
        if start == last:
            return _Prefix(end, digest.hexdigest(), True)
        # The windows are sparse, since reaching a row means decoding its group up to there.
        start = min(max(8 * start, _WINDOW_ROWS), last)


def _plain_prefix(file: TextFile, size: int) -> _Prefix:
    size = min(size, file.stored.size)
    ranges = [*_windows(size), (max(size - _WINDOW_BYTES, 0), size), (size, size + _WINDOW_BYTES)]
    *windows, tail, following = file.read_ranges(ranges)
    return _text_prefix(size, xxh3_64_hexdigest(b"".join(windows)), tail, following)


def _streamed_prefixes(file: TextFile, sizes: list[int]) -> Iterator[_Prefix]:
    """Read the file once for all the sizes, which ascend, and only as far as the largest."""
    chunks, windows = file.chunks(), xxh3_64()
    at, tail, held = 0, b"", b""
    for size in sizes:
        while at < size and (held := held or next(chunks, b"")):
            piece, held = held[: size - at], held[size - at :]
            for start, stop in _windows(at + len(piece)):
                if stop > at:
                    windows.update(piece[max(start - at, 0) : stop - at])
            tail = (tail + piece[-_WINDOW_BYTES:])[-_WINDOW_BYTES:]
            at += len(piece)
        while len(held) < _WINDOW_BYTES and (more := next(chunks, b"")):
            held += more
        yield _text_prefix(at, windows.hexdigest(), tail, held[:_WINDOW_BYTES])


def _windows(size: int) -> Iterator[tuple[int, int]]:
    start = 0
    while start < size:
        yield start, min(start + _WINDOW_BYTES, size)
        start += max(_WINDOW_BYTES, start // 2)


def _text_prefix(size: int, windows: str, tail: bytes, following: bytes) -> _Prefix:
    ends_a_line = tail.endswith(b"\n") or following.lstrip(b"\r")[:1] in (b"", b"\n")
    return _Prefix(size, windows + xxh3_64_hexdigest(tail), ends_a_line)
