"""Planning and reading a file that has one row on each line."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from shardprep.errors import BadInputError
from shardprep.media.tables.line_ranges import LineRanges
from shardprep.media.tables.text_file import trim
from shardprep.recipes.triples.sources.checking import Checker
from shardprep.recipes.triples.sources.json_form import JsonForm
from shardprep.recipes.triples.sources.plain_rows import PlainRows
from shardprep.recipes.triples.sources.rows import Entry, Rows, RowsBuilder, Span, cut_spans
from shardprep.recipes.triples.sources.tsv_form import TsvForm

_VALIDATED_BYTES = 1 << 15  # Decoding is several times faster in pieces that fit the cache.


@dataclass(frozen=True)
class LineTable:
    form: TsvForm | JsonForm
    body: int  # The offset below any titles, comments and header.
    row_bytes: float

    def spans(self, rows_per_span: int, limit: int | None) -> Iterator[Span]:
        size = self.form.file.size if limit is None else self._end_of_row(limit)
        return cut_spans(size, rows_per_span, self.row_bytes)

    def reader(self, checker: Checker) -> Callable[[Span], Rows]:
        ranges = LineRanges(self.form.file)
        return lambda span: self._rows(*ranges.read(span.start, span.stop), checker)

    def entries(self, lines: Iterable[tuple[int, bytes]]) -> list[Entry]:
        """The rows among numbered lines."""
        entries: list[Entry] = []
        for number, line in lines:
            if self._is_row(line):
                try:
                    entries.append((number, self.form.parse(line)))
                except BadInputError as error:
                    entries.append((number, str(error)))
        return entries

    def _is_row(self, line: bytes) -> bool:
        # Files joined with `cat` repeat their header.
        return bool(line) and not line.isspace() and line != self.form.header

    def _end_of_row(self, limit: int) -> int:
        lines = self.form.file.lines()
        stops = (stop for stop, line in lines if stop > self.body and self._is_row(line))
        return max(islice(stops, limit), default=0)

    def _rows(self, offset: int, data: bytes, checker: Checker) -> Rows:
        if data and not data.endswith(b"\n"):
            data += b"\n"
        skipped = data.count(b"\n", 0, max(self.body - offset, 0))
        form = self.form
        if (
            isinstance(form, TsvForm)
            and (form.order, form.width, checker.indexes) == (None, 1 + checker.nway, None)
            and _is_utf8(data)
        ):
            plain = PlainRows(data, form.width, form.header, skipped)
            builder = RowsBuilder(checker.scored, plain.lines)
            for index, line in plain.add_to(builder):
                if index >= skipped:
                    checker.add(self.entries([(index + 1, trim(line))]), builder)
        else:
            lines = data.split(b"\n")[:-1]
            builder = RowsBuilder(checker.scored, len(lines))
            checker.add(self.entries(enumerate(map(trim, lines[skipped:]), skipped + 1)), builder)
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
