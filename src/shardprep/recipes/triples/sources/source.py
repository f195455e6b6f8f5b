"""An examined source of triples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shardprep.recipes.triples.sources.checking import Checker
from shardprep.recipes.triples.sources.line_table import LineTable
from shardprep.recipes.triples.sources.parquet_table import ParquetTable
from shardprep.recipes.triples.sources.rows import Rows, Span


@dataclass(frozen=True)
class TripleSource:
    """Picklable. What is read never depends on how spans are cut, or on their order."""

    nway: int  # Passages in each row, the positive first.
    scored: bool
    sequential: bool  # Streamed: a reader is only fast if its spans ascend.
    files: list[str]  # Absolute paths: the triples, then any queries and collection.
    warnings: list[str]
    query_bytes: float  # The mean size of one text in the first rows.
    passage_bytes: float
    _table: LineTable | ParquetTable
    _checker: Checker

    @property
    def place_word(self) -> str:
        """What a problem's number counts."""
        return "row" if isinstance(self._table, ParquetTable) else "line"

    def spans(self, rows_per_span: int, limit: int | None) -> Iterator[Span]:
        """Covers the file, or exactly its first `limit` rows, good or bad.

        A limit is found by reading that far. Without one, only a streamed file is read.
        """
        return self._table.spans(rows_per_span, limit)

    def reader(self) -> Callable[[Span], Rows]:
        """Make one in each worker. It keeps its files open until it is dropped."""
        return self._table.reader(self._checker)
