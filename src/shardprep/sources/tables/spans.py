"""A large table cut into spans, which workers read independently.

What is read never depends on how the spans are cut, or on their order. The caller says how one row
is parsed, and gives a `RowSink` that receives the rows of a span.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from shardprep.errors import BadInputError
from shardprep.sources.tables import FirstLine, TextTable
from shardprep.sources.tables.arrow import reopen_columnar
from shardprep.sources.tables.delimited import PlainRows, PlainRun
from shardprep.sources.tables.headers import second_header_error
from shardprep.sources.tables.parquet import ColumnarFile
from shardprep.sources.tables.ranges import LineCounter, LineRanges, TableFile, TextFile
from shardprep.sources.tables.text import trim

_VALIDATED_BYTES = 1 << 15  # Decoding is several times faster in pieces that fit the cache.

ParsedRow = tuple[int, Any]
"""A line's number, and either what the parser made of it or, as a `str`, why it is rejected."""


class RowSpan(NamedTuple):
    """The lines that start in a range of bytes, or a range of Parquet rows."""

    start: int
    stop: int
    rows: int  # An estimate.


def cut_spans(
    first: int, end: int, rows_per_span: int, row_size: float, most: int | None
) -> Iterator[RowSpan]:
    """Cut a range into at most `most` equal spans. A row takes about `row_size` of the range."""
    step = max(round(rows_per_span * row_size), 1, -((first - end) // most) if most else 0)
    for start in range(first, end, step):
        stop = min(start + step, end)
        yield RowSpan(start, stop, max(round((stop - start) / row_size), 1))


class RowSink(Protocol):
    """Receives the rows of one span in order. Their lines count from 1 in the span."""

    @property
    def plain_width(self) -> int | None:
        """Plain rows of this many fields may come unparsed, through `add_plain`."""

    def add(self, rows: list[ParsedRow]) -> None: ...

    def add_plain(self, run: PlainRun) -> None: ...

    def count_doubly_encoded(self, plain_rows: int) -> None: ...


class HeaderWatch(Protocol):
    """Recognises a later header that would put the values in other columns.

    Files joined with `cat` have a header each. `longest` and `initials` let nearly every row pass
    unasked: a header is no longer, and each of its fields starts with one of those bytes.
    """

    @property
    def longest(self) -> int: ...

    @property
    def initials(self) -> bytes: ...

    def differs(self, line: bytes) -> bool: ...


class LineFormat(NamedTuple):
    """This says how the lines of one file are read."""

    parse: Callable[[bytes], Any]  # It raises `BadInputError` to reject a line.
    header: bytes | None = None
    watch: HeaderWatch | None = None
    plain_width: int | None = None  # Set if `parse` gives this many fields of TSV, all in order.


@dataclass(frozen=True)
class LineTable:
    """A table with one row on each line of its view. Its spans count bytes. It can be pickled."""

    file: TextFile
    format: LineFormat
    body: int  # The offset below any titles, comments and header.
    row_size: float
    unit: ClassVar[str] = "bytes"

    @classmethod
    def starting_with(cls, rows: list[FirstLine], table: TextTable, format: LineFormat) -> Self:
        """Make the table whose first rows are these, the last of `table.lines`."""
        above = table.lines[: len(table.lines) - len(rows)]
        body = above[-1].stop if above else 0
        steps = zip(rows, pairwise([body, *(row.stop for row in rows)]), strict=True)
        longest = table.file.limits.max_line_length
        sizes = [stop - start for row, (start, stop) in steps if len(row.text) <= longest]
        return cls(table.file, format, body, max(sum(sizes) / max(len(sizes), 1), 1))

    @property
    def stored(self) -> TableFile:
        return self.file.stored

    @property
    def place_word(self) -> str:
        return self.file.place_word

    @property
    def streamed(self) -> bool:
        return self.file.streamed

    @property
    def ranged(self) -> bool:
        return self.file.ranged

    def skip_rows(self, start: int, most: int) -> tuple[int, int]:
        """Pass over up to `most` rows, good or bad. Give their count, and where they end."""
        lines = self.file.lines(start)
        stops = (stop for stop, line in lines if stop > self.body and self._is_row(line))
        return max(enumerate(islice(stops, min(most, sys.maxsize)), 1), default=(0, start))

    def parse_lines(self, lines: Iterable[tuple[int, bytes]], offset: int = 0) -> list[ParsedRow]:
        """Parse the rows among lines that are numbered from 1 at `offset`."""
        rows: list[ParsedRow] = []
        parse, header, watch, _ = self.format
        for number, line in lines:
            if self._is_row(line):
                if watch and watch.differs(line):
                    place = LineCounter(self.file).lines_before(offset) + number
                    raise second_header_error(self.file.name, place, line, header)
                try:
                    rows.append((number, parse(line)))
                except BadInputError as error:
                    rows.append((number, str(error)))
        return rows

    def reader(self) -> "LineSpanReader":
        return LineSpanReader(self)

    def _is_row(self, line: bytes) -> bool:
        # Files joined with `cat` repeat their header.
        return bool(line) and not line.isspace() and line != self.format.header


class LineSpanReader:
    """Keeps its file open until it is dropped. A streamed file is fast only if spans ascend."""

    def __init__(self, table: LineTable) -> None:
        self._table = table
        self._ranges = LineRanges(table.file)

    def read(self, span: RowSpan, sink: RowSink) -> int:
        """Give a span's rows to the sink, and return how many lines it has, blank ones too."""
        table = self._table
        offset, data = self._ranges.read(span.start, span.stop)
        if data and not data.endswith(b"\n"):
            data += b"\n"
        skipped = data.count(b"\n", 0, max(table.body - offset, 0))
        _, header, watch, width = table.format
        if (
            watch
            and width
            and width == sink.plain_width
            and len(data) <= table.file.limits.max_line_length
            and _is_utf8(data)
        ):
            plain = PlainRows(
                data, width, skipped, len(header or b""), watch.longest, watch.initials
            )
            sink.count_doubly_encoded(plain.count_doubly_encoded())
            for part in plain:
                if isinstance(part, PlainRun):
                    sink.add_plain(part)
                elif part[0] >= skipped:
                    sink.add(table.parse_lines([(part[0] + 1, trim(part[1]))], offset))
            return plain.lines
        lines = data.split(b"\n")[:-1]
        sink.add(table.parse_lines(enumerate(map(trim, lines[skipped:]), skipped + 1), offset))
        return len(lines)

    def lines_before(self, span: RowSpan) -> int:
        """Count the file's lines above a span, which means reading them."""
        return self._counter.lines_before(span.start)

    @cached_property
    def _counter(self) -> LineCounter:
        return LineCounter(self._table.file)


def _is_utf8(data: bytes) -> bool:
    view = memoryview(data)
    at = 0
    try:
        while at < len(data):
            end = data.find(b"\n", at + _VALIDATED_BYTES) + 1 or len(data)
            str(view[at:end], "utf-8")
            at = end
    except UnicodeDecodeError:
        return False
    return True


@dataclass(frozen=True)
class ParquetTable:
    """A Parquet file, whose rows stand for lines. Its spans count rows. It can be pickled."""

    stored: TableFile
    count: int
    columns: Sequence[str]  # Only these are read.
    parse: Callable[[dict[str, Any]], Any]  # It raises `BadInputError` to reject a row.
    unit: ClassVar[str] = "rows"
    row_size: ClassVar[float] = 1
    place_word: ClassVar[str] = "row"
    streamed: ClassVar[bool] = False
    ranged: ClassVar[bool] = False

    def skip_rows(self, start: int, most: int) -> tuple[int, int]:
        """Pass over up to `most` rows. Give their count, and where they end."""
        end = min(start + most, self.count)
        return end - start, end

    def parse_rows(self, file: ColumnarFile, start: int, stop: int) -> list[ParsedRow]:
        """Parse a range of rows, and number them from 1."""
        return list(enumerate(map(self._parse, file.read(start, stop, self.columns)), 1))

    def reader(self) -> "ParquetSpanReader":
        return ParquetSpanReader(self)

    def _parse(self, row: dict[str, Any] | str) -> Any:
        try:
            return row if isinstance(row, str) else self.parse(row)
        except BadInputError as error:
            return str(error)


class ParquetSpanReader:
    """Does for Parquet what `LineSpanReader` does for text."""

    def __init__(self, table: ParquetTable) -> None:
        self._table = table
        self._file = reopen_columnar(table.stored)

    def read(self, span: RowSpan, sink: RowSink) -> int:
        sink.add(rows := self._table.parse_rows(self._file, span.start, span.stop))
        return len(rows)

    def lines_before(self, span: RowSpan) -> int:
        return span.start


SpanTable = LineTable | ParquetTable
SpanReader = LineSpanReader | ParquetSpanReader
