"""Rows that are JSON arrays, or objects with named columns as in JSONL and Parquet."""

from dataclasses import dataclass
from typing import Any

from shardprep.errors import BadInputError
from shardprep.media.tables.columns import show
from shardprep.media.tables.json_rows import parse_json
from shardprep.media.tables.text_file import TextFile
from shardprep.recipes.triples.sources.names import Roles, find_roles, is_label
from shardprep.recipes.triples.sources.rows import RawRow


@dataclass(frozen=True)
class JsonForm:
    file: TextFile
    columns: tuple[str, ...] | None
    ids: bool
    header = None

    def parse(self, line: bytes) -> RawRow:
        value = parse_json(self.file.decode(line), self.file.limits)
        if type(value) is dict:
            return object_row(value, find_roles(tuple(value), self.columns, self.ids))
        if type(value) is not list or not value:
            raise BadInputError(
                f"expected a JSON object or array with a query, found {show(value)}"
            )
        return _array_row(value)


def object_row(row: dict[str, Any], roles: Roles) -> RawRow:
    others = [value for name in roles.others for value in _listed(row[name])]
    written = len(others)
    while others and others[-1] is None:  # How a table with fixed columns holds a shorter row.
        others.pop()
    positives = [] if roles.positive is None else _listed(row[roles.positive]) or [None]
    values = [row[roles.query], *positives[:1], *others]
    given = [[] if row[name] is None else _listed(row[name]) for name in roles.scores]
    if not any(given) or (is_label(roles.scores[0]) and len(given[0]) != len(values) - 1):
        return RawRow(values)
    if len(given) == 1:
        # One list may score every positive, or only the one that is used.
        scored = len(positives) if len(given[0]) == len(positives) + written else len(positives[:1])
        given = [given[0][:scored], given[0][scored:]]
    elif len(given[0]) != len(positives):
        raise BadInputError(f"{len(given[0])} scores for {len(positives)} positives")
    scores = given[0][:1] + given[1]
    if len(given[1]) not in (written, len(others)):
        raise BadInputError(f"{len(scores)} scores for {len(values) - 1} passages")
    return RawRow(values, scores)


def _array_row(values: list[Any]) -> RawRow:
    if len(values) < 2 or type(values[1]) is not list:
        return RawRow(values)
    pairs = values[1:]
    for pair in pairs:
        if type(pair) is not list or len(pair) != 2:
            raise BadInputError(f"expected [passage, score], found {show(pair)}")
    return RawRow([values[0], *(pair[0] for pair in pairs)], [pair[1] for pair in pairs])


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]
