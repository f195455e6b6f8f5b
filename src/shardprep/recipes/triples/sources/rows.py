"""What a worker is asked to read, and what it gets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardprep.media.tables.double_encoding import is_doubly_encoded


class Span(NamedTuple):
    """The lines that start in a range of bytes, or a range of Parquet rows."""

    start: int
    stop: int
    rows: int  # An estimate.


@dataclass
class Rows:
    """The content of one span. Every text is valid UTF-8."""

    queries: list[bytes]
    passages: list[bytes]  # `nway` for each query, the positive first.
    scores: list[float] | None  # One for each passage, finite in float32.
    numbers: Sequence[int]  # From 0 in the span. Bad rows count; blank lines and headers do not.
    problems: list[tuple[int, str]]  # Each bad row's line, from 1 in the span, and the reason.
    lines: int  # Blank ones and headers too.
    counts: dict[str, int]  # Of good rows: "quoted", "doubly_encoded" and "cut_passages".


class RawRow(NamedTuple):
    """A row as its file gives it, unchecked."""

    values: list[Any]  # The query, then the passages: texts or ids.
    scores: list[Any] | None = None
    quoted: bool = False


Entry = tuple[int, RawRow | str]  # A line's number, and its row or the reason that it has none.


class RowsBuilder:
    """Numbers and counts the rows of a span as they come."""

    def __init__(self, scored: bool, lines: int) -> None:
        self._numbers: list[int] = []
        counts = {"quoted": 0, "doubly_encoded": 0, "cut_passages": 0}
        self.rows = Rows([], [], [] if scored else None, self._numbers, [], lines, counts)

    def add(self, texts: list[bytes], scores: list[float] | None, quoted: bool, cut: bool) -> None:
        rows = self.rows
        self._numbers.append(len(self._numbers) + len(rows.problems))
        rows.queries.append(texts[0])
        rows.passages += texts[1:]
        if rows.scores is not None and scores:
            rows.scores += scores
        if quoted:
            rows.counts["quoted"] += 1
        if cut:
            rows.counts["cut_passages"] += 1
        if is_doubly_encoded(b"\t".join(texts)):
            rows.counts["doubly_encoded"] += 1

    def add_unscored(self, queries: list[bytes], passages: list[bytes]) -> None:
        """Many rows at once, which the caller has checked and counts."""
        first = len(self._numbers) + len(self.rows.problems)
        self._numbers += range(first, first + len(queries))
        self.rows.queries += queries
        self.rows.passages += passages

    def reject(self, line: int, reason: str) -> None:
        self.rows.problems.append((line, reason))


def cut_spans(
    first: int, end: int, rows_per_span: int, row_size: float, most: int | None
) -> Iterator[Span]:
    """At most `most` equal ranges from `first` to `end`. A row takes about `row_size` of them."""
    step = max(round(rows_per_span * row_size), 1, -((first - end) // most) if most else 0)
    for start in range(first, end, step):
        stop = min(start + step, end)
        yield Span(start, stop, max(round((stop - start) / row_size), 1))
