"""Checking rows of triples: each gives its texts and scores, or the reason that it is rejected.

The first rows of a source settle how many passages a row has, and whether it has scores.
"""

import re
from statistics import fmean
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from shardprep.errors import BadInputError, SourceError
from shardprep.recipes.triples.collection import TextsOfIds
from shardprep.recipes.triples.roles import (
    ID_OPTIONS,
    OpenedTable,
    RawRow,
    RowOptions,
    are_numbers,
    commonest,
    open_triples,
)
from shardprep.sources.tables import EmptyTableError, TableFile
from shardprep.sources.tables.columns import as_id, as_text, parse_number, show
from shardprep.sources.tables.delimited import PlainRun
from shardprep.sources.tables.spans import ParsedRow, SpanTable
from shardprep.sources.tables.text import is_doubly_encoded
from shardprep.sources.tables.watermark import Opening

_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103
_LIKE_AN_ID = re.compile(rb"(?=.*\d)[\w.:/#-]{1,64}")

_Fitted = tuple[list[bytes], list[float] | None, bool, bool]  # Values, scores, quoted and cut.


class RowShape(NamedTuple):
    """Every row of a source must fit this. It can be pickled."""

    nway: int  # Passages in each row, the positive first.
    scored: bool
    texts: TextsOfIds | None  # Set if the rows hold ids.

    @property
    def text_files(self) -> list[TableFile]:
        return self.texts.files if self.texts else []


class ExaminedTable(NamedTuple):
    table: SpanTable
    shape: RowShape
    warnings: list[str]
    query_bytes: float  # The mean size of one text in the first rows.
    passage_bytes: float
    opening: Opening


def examine(
    stored: TableFile, options: RowOptions, scratch: str, shape: RowShape | None
) -> ExaminedTable:
    """Try a table's first rows, so that a fault in the whole of it is refused before any work.

    Having no good row among the first thousand is such a fault. A source's first table is given no
    `shape`: it settles that for the others, and has any queries and collection indexed.
    """
    opened = open_triples(stored, options)
    table, first_rows, ends, warnings = opened
    if not first_rows:
        raise EmptyTableError(
            f"{stored.name} has no rows. Add a query, a positive and a negative for each."
        )
    place = f"{stored.name} {table.place_word}"
    if not options.ids:
        raw = [(line, row) for line, row in first_rows if isinstance(row, RawRow)]
        numeric = [line for line, row in raw if are_numbers(row.values)]
        if 2 * len(numeric) > len(raw):
            raise SourceError(f"{place} {numeric[0]}: the rows hold ids, not text; {ID_OPTIONS}.")
    if shape is None:
        shape = _settle_shape(opened, options, scratch)
        warnings += shape.texts.warnings if shape.texts else []
    first = SpanRows(shape)
    first.add(first_rows)
    if not first.queries:
        line, reason = first.problems[0]
        others = " None of the first rows can be used." if len(first_rows) > 1 else ""
        ids = shape.texts.show_first_ids() if shape.texts else ""
        raise SourceError(f"{place} {line}: {reason}.{others}{ids}")
    if not shape.texts:
        warnings += _doubt_texts(stored.name, first)
    sizes = fmean(map(len, first.queries)), fmean(map(len, first.passages))
    opening = [
        (ends[row], digest) for row, digest in zip(first.numbers, first.digests(), strict=True)
    ]
    return ExaminedTable(table, shape, warnings, *sizes, opening)


def _settle_shape(opened: OpenedTable, options: RowOptions, scratch: str) -> RowShape:
    rows = [row for _, row in opened.first_rows if isinstance(row, RawRow)]
    nway = options.nway or commonest((len(row.values) - 1 for row in rows if row.values[2:]), 2)
    with_scores = [row.scores is not None for row in rows]
    # The first row breaks a tie.
    scored = 2 * sum(with_scores) + sum(with_scores[:1]) > len(with_scores)
    return RowShape(nway, scored, TextsOfIds(options, scratch) if options.ids else None)


def _doubt_texts(name: str, first: "SpanRows") -> list[str]:
    like_ids = list(filter(_LIKE_AN_ID.fullmatch, first.passages))
    if len(like_ids) < 0.9 * len(first.passages):
        return []
    return [
        f"{name}: passages such as {show(like_ids[0])} look like ids, but are read as text. "
        f"If they are ids, {ID_OPTIONS}."
    ]


class SpanRows:
    """Checks, numbers and counts the rows of one span, as its `RowSink`. Every text is UTF-8."""

    def __init__(self, shape: RowShape) -> None:
        self._nway, self._scored, self._texts = shape
        self.plain_width = None if shape.texts or shape.scored else 1 + shape.nway
        self.queries: list[bytes] = []
        self.passages: list[bytes] = []  # `nway` for each query, the positive first.
        self.scores: list[float] = []  # If there are any, one for each passage.
        self.numbers: list[int] = []  # From 0. Bad rows count; blank lines and headers do not.
        self.problems: list[tuple[int, str]] = []  # Each bad row's line, and the reason.
        self.counts = {"quoted": 0, "doubly_encoded": 0, "cut_passages": 0}  # Of good rows.

    def add(self, rows: list[ParsedRow]) -> None:
        fitted = [(line, row if isinstance(row, str) else self._fit(row)) for line, row in rows]
        if self._texts:
            self._add_by_id(fitted, self._texts)
            return
        for line, row in fitted:
            if isinstance(row, str):
                self.problems.append((line, row))
            else:
                self._keep(*row)

    def add_plain(self, run: PlainRun) -> None:
        first = len(self.numbers) + len(self.problems)
        self.numbers += range(first, first + len(run.firsts))
        self.queries += run.firsts
        self.passages += run.others

    def count_doubly_encoded(self, plain_rows: int) -> None:
        self.counts["doubly_encoded"] += plain_rows

    def digests(self) -> list[str]:
        """Digest the texts of each good row, which are the same in every format."""
        nway = self._nway
        return [
            xxh3_64_hexdigest(b"\t".join([query, *self.passages[at * nway : (at + 1) * nway]]))
            for at, query in enumerate(self.queries)
        ]

    def _fit(self, row: RawRow) -> _Fitted | str:
        values, scores, quoted = row
        nway, count = self._nway, len(values) - 1
        if count < nway:
            return f"expected {nway} passages, found {count}; --nway sets how many are used"
        if scores is None and self._scored:
            return "it has no scores, but the first rows do"
        if scores is not None and not self._scored:
            return "it has scores, but the first rows do not"
        values = values[: 1 + nway]
        if not self._texts and are_numbers(values):
            return f"every field is a number; if they are ids, {ID_OPTIONS}"
        try:
            checked = None if scores is None else list(map(_as_score, scores[:nway]))
            return self._convert(values), checked, quoted, count > nway
        except BadInputError as error:
            return str(error)

    def _convert(self, values: list[Any]) -> list[bytes]:
        convert = as_id if self._texts else as_text
        converted = []
        try:
            for value in values:
                converted.append(convert(value))
        except BadInputError as error:
            raise BadInputError(f"{self._role(len(converted))} {error}") from None
        return converted

    def _role(self, place: int) -> str:
        if place > 1 and self._nway > 2:
            return f"negative {place - 1}"
        return ("the query", "the positive", "the negative")[place]

    def _add_by_id(self, fitted: list[tuple[int, _Fitted | str]], texts: TextsOfIds) -> None:
        wanted = [row[0] for _, row in fitted if not isinstance(row, str)]
        query_of = texts.queries.look_up({ids[0] for ids in wanted})
        passage_of = texts.passages.look_up({key for ids in wanted for key in ids[1:]})
        passage_text = passage_of.texts.__getitem__
        any_quoted = query_of.quoted or passage_of.quoted
        for line, row in fitted:
            if isinstance(row, str):
                self.problems.append((line, row))
                continue
            ids, scores, quoted, cut = row
            query, passages = ids[0], ids[1:]
            try:
                found = [query_of.texts[query], *map(passage_text, passages)]
            except KeyError as error:
                reason = query_of.reasons.get(query) or passage_of.reasons[error.args[0]]
                self.problems.append(
                    (line, reason + "; to drop the quotes, pass --unquote" * quoted)
                )
                continue
            if any_quoted and not quoted:
                quoted = query in query_of.quoted or not passage_of.quoted.isdisjoint(passages)
            self._keep(found, scores, quoted, cut)

    def _keep(
        self, texts: list[bytes], scores: list[float] | None, quoted: bool, cut: bool
    ) -> None:
        self.numbers.append(len(self.numbers) + len(self.problems))
        self.queries.append(texts[0])
        self.passages += texts[1:]
        if scores:
            self.scores += scores
        if quoted:
            self.counts["quoted"] += 1
        if cut:
            self.counts["cut_passages"] += 1
        if is_doubly_encoded(b"\t".join(texts)):
            self.counts["doubly_encoded"] += 1


def _as_score(value: Any) -> float:
    try:
        score = parse_number(value)
    except ValueError as error:
        raise BadInputError(f"the score {show(value)} {error}") from None
    if abs(score) >= _FLOAT32_OVERFLOW:
        raise BadInputError(f"the score {show(value)} is too large for float32")
    return score
