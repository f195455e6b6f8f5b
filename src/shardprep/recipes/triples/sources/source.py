"""An examined source of triples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from shardprep.recipes.triples.sources.checking import Checker
from shardprep.recipes.triples.sources.line_table import LineTable
from shardprep.recipes.triples.sources.parquet_table import ParquetTable
from shardprep.recipes.triples.sources.rows import Rows, Span, cut_spans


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
    opening: list[tuple[int, str]]  # The number of each of the first good rows, and a digest.
    table: LineTable | ParquetTable
    _checker: Checker

    @property
    def place_word(self) -> str:
        """What a problem's number counts."""
        return "row" if isinstance(self.table, ParquetTable) else "line"

    @property
    def ranged(self) -> bool:
        """Whether each span is a request of its own, so that threads may share a reader."""
        return isinstance(self.table, LineTable) and self.table.form.file.ranged

    def spans(self, start: int, stop: int, rows_per_span: int, most: int | None) -> Iterator[Span]:
        return cut_spans(start, stop, rows_per_span, self.table.row_size, most)

    def reader(self, scratch: str) -> Callable[[Span], Rows]:
        """Make one in each worker. It keeps its files open until it is dropped."""
        for index in self._checker.indexes or ():
            index.access.scratch = scratch
        return self.table.reader(self._checker)
