"""Rows from JSON objects, each given as its own piece of text."""

import json
import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from shardprep.errors import BadInputError, SourceError
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.tables.columns import Columns, Row, show, show_all
from shardprep.media.tables.decoding import decoding_problem
from shardprep.media.tables.json_depth import check_depth
from shardprep.media.tables.lines import Numbered, Overlong

_ROWS_SEARCHED_FOR_COLUMNS = 1000
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_ALWAYS_STORABLE = frozenset({str, int, bool, type(None)})


def json_rows(
    path: str | Path, texts: Iterator[Numbered], columns: Columns, limits: Limits
) -> Iterator[Row]:
    """One row for each text. Refuses a file whose objects lack a required column altogether."""
    head = list(islice(texts, _ROWS_SEARCHED_FOR_COLUMNS))
    _require_columns(path, head, columns, limits)
    name_for = lru_cache(maxsize=4096)(columns.name_for)
    for number, (line, text) in enumerate(chain(head, texts)):
        try:
            fields = _fields(_parse_object(text, limits), name_for, columns)
        except BadInputError as error:
            yield Row(number, line, {}, str(error))
        else:
            yield Row(number, line, fields, columns.check(fields))


def _require_columns(
    path: str | Path, head: list[Numbered], columns: Columns, limits: Limits
) -> None:
    keys: dict[str, Any] = {}
    for _, text in head:
        try:
            keys |= _parse_object(text, limits)
        except BadInputError:
            if not columns.missing_from(re.findall(r'"([^"]*)"\s*:', text)):
                return
    if keys and (missing := columns.missing_from(keys)):
        raise SourceError(
            f"{path}: no object from line {head[0][0]} to line {head[-1][0]} has the key "
            f"{show_all(missing)}; found {show_all(list(keys))}. "
            "Write one object for each input, with that key."
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if members[key] != value:
                raise BadInputError(f"the key {key!a} is given twice, with different values")
    return members


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_json(text: str, limits: Limits = USUAL) -> Any:
    """The one JSON value in a line. Raises `BadInputError` with the reason if there is none."""
    text = text.strip()
    check_depth(text, limits)
    try:
        value, end = _DECODER.raw_decode(text)
        if "\\u" in text and _SURROGATE_ESCAPE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at")
        raise BadInputError(f"not valid JSON: {reason} at character {error.pos + 1}") from None
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise BadInputError(f"the escape {half} is only half of a character") from None
    except ValueError:
        raise BadInputError("a number has too many digits") from None
    if end < len(text):
        raise BadInputError(f"not valid JSON: {show(text[end:])} follows the first value")
    return value


def _parse_object(text: str, limits: Limits) -> dict[str, Any]:
    if type(text) is Overlong:
        raise BadInputError(limits.too_long("the row"))
    if problem := decoding_problem(text):
        raise BadInputError(problem)
    if type(value := parse_json(text, limits)) is not dict:
        raise BadInputError(f"expected a JSON object, found {text.strip()[:40]!r}")
    return value


def _fields(
    members: dict[str, Any], name_for: Callable[[str], str], columns: Columns
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in members.items():
        name = name_for(key)
        if name in fields:
            spellings = [other for other in members if name_for(other) == name]
            raise BadInputError(f"{name} is given more than once, as {show_all(spellings)}")
        kind = type(value)
        if kind not in _ALWAYS_STORABLE and not (kind is float and math.isfinite(value)):
            stored = _storable(value)
            if stored is None and name in columns.known:
                raise BadInputError(f"{name} {show(value)} is not a finite number")
            value = stored
        fields[name] = value
    return fields


def _storable(value: Any) -> Any:
    """The value with null for NaN and Infinity, which Python writes but JSON does not have."""
    if type(value) is float:
        return value if math.isfinite(value) else None
    if type(value) in _ALWAYS_STORABLE:
        return value
    if type(value) is list:
        return [_storable(item) for item in value]
    return {key: _storable(item) for key, item in value.items()}
