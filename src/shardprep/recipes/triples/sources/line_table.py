"""Planning and reading a file that has one row on each line."""

import sys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import ClassVar

from shardprep.errors import BadInputError
from shardprep.media.tables.byte_lines import trim
from shardprep.media.tables.line_ranges import LineRanges
from shardprep.media.tables.prefixes import Prefix, prefixes
from shardprep.recipes.triples.sources.checking import Checker
from shardprep.recipes.triples.sources.json_form import JsonForm
from shardprep.recipes.triples.sources.later_headers import LaterHeaders, differing_header
from shardprep.recipes.triples.sources.plain_rows import PlainRows
from shardprep.recipes.triples.sources.rows import Entry, Rows, RowsBuilder, Span
from shardprep.recipes.triples.sources.tsv_form import TsvForm

_VALIDATED_BYTES = 1 << 15  # Decoding is several times faster in pieces that fit the cache.


@dataclass(frozen=True)
class LineTable:
    form: TsvForm | JsonForm
    body: int  # The offset below any titles, comments and header.
    row_size: float
    first_stops: Sequence[int]  # Where each sniffed row ends.
    unit: ClassVar[str] = "bytes"

    def end_of_rows(self, start: int, count: int) -> int:
        """Where the first `count` rows after `start` end; `start` itself if there are none."""
        lines = self.form.file.lines(start)
        stops = (stop for stop, line in lines if stop > self.body and self._is_row(line))
        return max(islice(stops, min(count, sys.maxsize)), default=start)

    def first_rows_before(self, end: int) -> int:
        """How many of the sniffed rows lie before `end`."""
        return bisect_right(self.first_stops, end)

    def prefixes(self, ends: Iterable[int]) -> dict[int, Prefix]:
        return prefixes(self.form.file, ends)

    def reader(self, checker: Checker) -> Callable[[Span], Rows]:
        ranges = LineRanges(self.form.file)
        return lambda span: self._rows(*ranges.read(span.start, span.stop), checker)

    def entries(self, lines: Iterable[tuple[int, bytes]], offset: int = 0) -> list[Entry]:
        """The rows among lines that are numbered from `offset`."""
        entries: list[Entry] = []
        later = self._later_headers
        for number, line in lines:
            if self._is_row(line):
                if later and later.differs(line):
                    place = self._lines_before(offset) + number
                    raise differing_header(self.form.file, place, line, self.form.header)
                try:
                    entries.append((number, self.form.parse(line)))
                except BadInputError as error:
                    entries.append((number, str(error)))
        return entries

    @cached_property
    def _later_headers(self) -> LaterHeaders | None:
        return LaterHeaders(self.form) if isinstance(self.form, TsvForm) else None

    def _lines_before(self, offset: int) -> int:
        count = 0
        for chunk in self.form.file.chunks():
            count += chunk.count(b"\n", 0, offset)
            if (offset := offset - len(chunk)) <= 0:
                break
        return count

    def _is_row(self, line: bytes) -> bool:
        # Files joined with `cat` repeat their header.
        return bool(line) and not line.isspace() and line != self.form.header

    def _rows(self, offset: int, data: bytes, checker: Checker) -> Rows:
        if data and not data.endswith(b"\n"):
            data += b"\n"
        skipped = data.count(b"\n", 0, max(self.body - offset, 0))
        form, later = self.form, self._later_headers
        if (
            isinstance(form, TsvForm)
            and later
            and (form.order, form.width, checker.indexes) == (None, 1 + checker.nway, None)
            and len(data) <= form.file.limits.max_line_length
            and _is_utf8(data)
        ):
            plain = PlainRows(data, form.width, form.header, skipped, later)
            builder = RowsBuilder(checker.scored, plain.lines)
            for index, line in plain.add_to(builder):
                if index >= skipped:
                    checker.add(self.entries([(index + 1, trim(line))], offset), builder)
        else:
            lines = data.split(b"\n")[:-1]
            builder = RowsBuilder(checker.scored, len(lines))
            numbered = enumerate(map(trim, lines[skipped:]), skipped + 1)
            checker.add(self.entries(numbered, offset), builder)
        return builder.rows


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
