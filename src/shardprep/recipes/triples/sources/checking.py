"""From rows of any form to texts and scores, or to the reason for rejecting them."""

from dataclasses import dataclass
from typing import Any

from shardprep.errors import BadInputError
from shardprep.recipes.triples.sources.id_index import IdIndex
from shardprep.recipes.triples.sources.rows import Entry, RawRow, RowsBuilder
from shardprep.recipes.triples.sources.values import (
    ID_OPTIONS,
    are_numbers,
    as_id,
    as_score,
    as_text,
)

_Fitted = tuple[list[bytes], list[float] | None, bool, bool]  # As `RowsBuilder.add` takes them.


@dataclass(frozen=True)
class Checker:
    nway: int
    scored: bool
    indexes: tuple[IdIndex, IdIndex] | None  # Of the queries and of the collection.

    def add(self, entries: list[Entry], builder: RowsBuilder) -> None:
        fitted = [(line, row if isinstance(row, str) else self._fit(row)) for line, row in entries]
        if self.indexes:
            _add_by_id(fitted, *self.indexes, builder)
            return
        for line, row in fitted:
            if isinstance(row, str):
                builder.reject(line, row)
            else:
                builder.add(*row)

    def _fit(self, row: RawRow) -> _Fitted | str:
        values, scores, quoted = row
        count = len(values) - 1
        if count < self.nway:
            return f"expected {self.nway} passages, found {count}; --nway sets how many are used"
        if scores is None and self.scored:
            return "it has no scores, but the first rows do"
        if scores is not None and not self.scored:
            return "it has scores, but the first rows do not"
        values = values[: 1 + self.nway]
        if not self.indexes and are_numbers(values):
            return f"every field is a number; if they are ids, {ID_OPTIONS}"
        try:
            checked = None if scores is None else list(map(as_score, scores[: self.nway]))
            return self._convert(values), checked, quoted, count > self.nway
        except BadInputError as error:
            return str(error)

    def _convert(self, values: list[Any]) -> list[bytes]:
        convert = as_id if self.indexes else as_text
        converted = []
        try:
            for value in values:
                converted.append(convert(value))
        except BadInputError as error:
            raise BadInputError(f"{self._name(len(converted))} {error}") from None
        return converted

    def _name(self, place: int) -> str:
        if place > 1 and self.nway > 2:
            return f"negative {place - 1}"
        return ("the query", "the positive", "the negative")[place]


def _add_by_id(
    fitted: list[tuple[int, _Fitted | str]],
    queries: IdIndex,
    collection: IdIndex,
    builder: RowsBuilder,
) -> None:
    wanted = [row[0] for _, row in fitted if not isinstance(row, str)]
    query_of = queries.look_up({ids[0] for ids in wanted})
    passage_of = collection.look_up({key for ids in wanted for key in ids[1:]})
    passage_text = passage_of.texts.__getitem__
    any_quoted = query_of.quoted or passage_of.quoted
    for line, row in fitted:
        if isinstance(row, str):
            builder.reject(line, row)
            continue
        ids, scores, quoted, cut = row
        query, passages = ids[0], ids[1:]
        try:
            texts = [query_of.texts[query], *map(passage_text, passages)]
        except KeyError as error:
            reason = query_of.reasons.get(query) or passage_of.reasons[error.args[0]]
            builder.reject(line, reason + ("; to drop the quotes, pass --unquote" * quoted))
            continue
        if any_quoted and not quoted:
            quoted = query in query_of.quoted or not passage_of.quoted.isdisjoint(passages)
        builder.add(texts, scores, quoted, cut)
