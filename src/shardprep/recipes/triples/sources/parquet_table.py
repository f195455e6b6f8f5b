"""Planning and reading a Parquet file, whose rows stand for lines."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from xxhash import xxh3_128

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp
from shardprep.media.tables.parquet import ParquetRows
from shardprep.media.tables.prefixes import Prefix
from shardprep.recipes.triples.sources.checking import Checker
from shardprep.recipes.triples.sources.json_form import object_row
from shardprep.recipes.triples.sources.names import Roles
from shardprep.recipes.triples.sources.rows import Entry, RawRow, Rows, RowsBuilder, Span

_WINDOW_ROWS = 256


@dataclass(frozen=True)
class ParquetTable:
    stamp: FileStamp
    roles: Roles
    count: int
    row_size: ClassVar[float] = 1
    unit: ClassVar[str] = "rows"

    def end_of_rows(self, start: int, count: int) -> int:
        return min(start + count, self.count)

    def first_rows_before(self, end: int) -> int:
        return end

    def prefixes(self, ends: Iterable[int]) -> dict[int, Prefix]:
        """By the rows' values, as a file that has grown was written anew."""
        file = ParquetRows(self.stamp)
        return {end: self._prefix(file, min(end, self.count)) for end in set(ends)}

    def _prefix(self, file: ParquetRows, end: int) -> Prefix:
        digest, start, last = xxh3_128(), 0, max(end - _WINDOW_ROWS, 0)
        while True:
            digest.update(ascii(self.entries(file, start, min(start + _WINDOW_ROWS, end))).encode())
            if start == last:
                return Prefix(end, digest.hexdigest(), True)
            # Sparse, since reaching a row means decoding its group up to there.
            start = min(max(8 * start, _WINDOW_ROWS), last)

    def reader(self, checker: Checker) -> Callable[[Span], Rows]:
        file = ParquetRows(self.stamp)

        def read(span: Span) -> Rows:
            entries = self.entries(file, span.start, span.stop)
            builder = RowsBuilder(checker.scored, len(entries))
            checker.add(entries, builder)
            return builder.rows

        return read

    def entries(self, file: ParquetRows, start: int, stop: int) -> list[Entry]:
        columns = [*dict.fromkeys([self.roles.query, *self.roles.passages, *self.roles.scores])]
        return list(enumerate(map(self._parse, file.read(start, stop, columns)), 1))

    def _parse(self, row: dict[str, Any] | None) -> RawRow | str:
        try:
            if row is not None:
                values, scores, _ = object_row(row, self.roles)
                # Some writers store strings as plain binary, which nothing has checked.
                return RawRow([v.decode() if type(v) is bytes else v for v in values], scores)
        except BadInputError as error:
            return str(error)
        except UnicodeDecodeError:
            pass
        return "a text is not valid UTF-8"
