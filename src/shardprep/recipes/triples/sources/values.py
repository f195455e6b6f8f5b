"""Checking one text, id or score. A fault is a `BadInputError` that continues "<name> ..."."""

import re
from collections.abc import Sequence
from typing import Any

from shardprep.errors import BadInputError
from shardprep.media.tables.columns import show
from shardprep.media.tables.decoding import decode_marked
from shardprep.media.tables.numeric import parse_number

ID_OPTIONS = "pass --queries and --collection with the files that hold their texts"
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103
_NUMBER = re.compile(rb' *"?[-+]?\d+(\.0+)?"? *')


def as_text(value: Any) -> bytes:
    if type(value) is str:
        value = value.encode()
    if value and type(value) is bytes:
        return value
    raise _refusal(value, "text")


def as_id(value: Any) -> bytes:
    """JSON's 5 and "5" are the 5 of a TSV. Blanks around an id are no part of it."""
    # pandas turns a column of ints into floats if one is missing.
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53):
        return b"%d" % value
    if type(value) is str:
        value = value.encode()
    if type(value) is bytes and (value := value.strip()):
        return value
    raise _refusal(value, "an id")


def as_score(value: Any) -> float:
    try:
        score = parse_number(value)
    except ValueError as error:
        raise BadInputError(f"the score {describe(value)} {error}") from None
    if abs(score) >= _FLOAT32_OVERFLOW:
        raise BadInputError(f"the score {describe(value)} is too large for float32")
    return score


def are_numbers(values: Sequence[Any]) -> bool:
    for value in values:
        if type(value) is str:
            value = value[:64].encode()
        if not (_NUMBER.fullmatch(value) if type(value) is bytes else type(value) in (int, float)):
            return False
    return True


def describe(value: Any) -> str:
    try:
        return show(decode_marked(value) if type(value) is bytes else value)
    except (TypeError, RecursionError):  # Parquet has types that JSON lacks.
        return f"a {type(value).__name__}"


def _refusal(value: Any, wanted: str) -> BadInputError:
    if value is None or value == b"":
        return BadInputError("is missing" if value is None else "is empty")
    return BadInputError(f"is {describe(value)}, which is not {wanted}")
