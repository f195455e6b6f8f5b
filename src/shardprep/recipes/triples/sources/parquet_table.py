"""Planning and reading a Parquet file, whose rows stand for lines."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp
from shardprep.media.tables.parquet import ParquetRows
from shardprep.recipes.triples.sources.checking import Checker
from shardprep.recipes.triples.sources.json_form import object_row
from shardprep.recipes.triples.sources.names import Roles
from shardprep.recipes.triples.sources.rows import Entry, RawRow, Rows, RowsBuilder, Span, cut_spans


@dataclass(frozen=True)
class ParquetTable:
    stamp: FileStamp
    roles: Roles
    count: int

    def spans(self, rows_per_span: int, limit: int | None) -> Iterator[Span]:
        return cut_spans(self.count if limit is None else min(limit, self.count), rows_per_span, 1)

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
