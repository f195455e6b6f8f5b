"""Sequences of numbers, written out in a table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import BadInputError

NUMBER_TYPES = ("text_int", "csv_int", "text_float", "csv_float")


def parse_numbers(text: str, kind: str) -> NDArray[Any]:
    """One dimension of int64 or float64, which may be empty."""
    words = text.removesuffix(",").split(",") if text and kind.startswith("csv") else text.split()
    number, dtype = (int, np.int64) if kind.endswith("int") else (float, np.float64)
    try:
        if "_" not in text:  # Python alone reads 1_2 as 12.
            return np.array([number(word) for word in words], dtype)
    except OverflowError:
        raise BadInputError("a number does not fit an int64") from None
    except ValueError:
        pass
    word = next(word.strip() for word in words if not _reads_as(number, word))
    what = "a whole number" if number is int else "a number"
    raise BadInputError(f"{word[:40]!r} is not {what}{_hint(word, kind)}")


def _reads_as(number: type, word: str) -> bool:
    try:
        number(word)
    except ValueError:
        return False
    return "_" not in word


def _hint(word: str, kind: str) -> str:
    layout, number = kind.split("_")
    if "," in word:
        return f"; decimals take a point, and numbers between commas take the type csv_{number}"
    if len(word.split()) > 1:
        return f"; numbers between spaces take the type text_{number}"
    if _reads_as(float, word):
        return f"; fractions take the type {layout}_float"
    return ""
