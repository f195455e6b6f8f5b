"""The columns that a caller knows, and the checks that rows of every format go through."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from shardprep.errors import OptionError
from shardprep.media.tables.decoding import escape_invalid
from shardprep.media.tables.numeric import parse_number

# Only between words: `_id` and `_score` are a database's own columns, not `id` and `score`.
_WORD_BREAK = re.compile(r"(?<=[^\W_])[\s_-]+(?=[^\W_])")
_LONGEST_SHOWN = 60
_MOST_LISTED = 20


class Row(NamedTuple):
    """One row. If it has a `problem`, `fields` holds what could be read, which may be nothing."""

    number: int  # From 0. Bad rows count; blank lines, titles and headers do not.
    line: int  # From 1: where the row starts.
    fields: dict[str, Any]
    problem: str | None = None


class Columns:
    """Recognises known columns under any spelling, and checks their values."""

    def __init__(
        self,
        required: Sequence[str],
        optional: Sequence[str],
        numeric: Sequence[str],
        nested: Sequence[str] = (),
        free: Sequence[str] = (),
    ) -> None:
        self.nested = tuple(nested)
        self.free = (*nested, *free)
        if not required:
            raise OptionError("A table's header is found by its required columns. Name one.")
        self.required = tuple(required)
        self.known = tuple(dict.fromkeys([*required, *optional, *numeric, *self.free]))
        self.decimal_marks = dict.fromkeys(numeric, ".")
        self._by_spelling = {spelling(name): name for name in self.known}

    def name_for(self, written: str) -> str:
        """The canonical name of a known column; any other name as written."""
        return self._by_spelling.get(spelling(written), written)

    def missing_from(self, written: Iterable[str]) -> list[str]:
        """The required columns that are not among these."""
        names = set(map(self.name_for, written))
        return [name for name in self.required if name not in names]

    def check(self, fields: dict[str, Any]) -> str | None:
        """Drops empty known fields and converts numeric ones, in place. Gives the first problem."""
        problem = None
        for name in self.known:
            value = fields.get(name)
            if value is None or (
                type(value) is str and not value.strip() and name not in self.free
            ):
                fields.pop(name, None)
                if name in self.required:
                    problem = problem or f"no value for {name}"
            elif name in self.decimal_marks:
                try:
                    fields[name] = parse_number(value, self.decimal_marks[name])
                except ValueError as error:
                    del fields[name]
                    problem = problem or f"{name} {show(value)} {error}"
        return problem


def show(value: object) -> str:
    """A value for a message: spelled as in JSON, on one line, and short."""
    text = escape_invalid(json.dumps(value, ensure_ascii=False))
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."


def show_all(names: Sequence[str]) -> str:
    """Column names for a message."""
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(show, names[:_MOST_LISTED])) + more


def spelling(name: str) -> str:
    """A column's name without its case and word breaks."""
    # numpy and many scripts write their header as a comment.
    return _WORD_BREAK.sub("", name.strip().lstrip("#").strip()).casefold()
