"""Arrays that a table spells out: lists of numbers, Kaldi's text form, and shapes to fill."""

import hashlib
import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import BadInputError
from shardprep.interface.limits import Limits

_MOST_AXES = 32
_NOT_INTEGER = re.compile(rb"[^-+0-9\s]")
_NOT_NUMBERS = "the ark object holds text that is not numbers"


def parse_numbers(text: str, kind: str) -> NDArray[Any]:
    """Return one axis of int64 or float64, which may be empty."""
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


def parse_ark_text(text: bytes) -> np.ndarray:
    """Return a matrix as float32, and a vector as integers if every number is written as one.

    kaldiio chooses the type from the first number alone, and so fails on `[ 1 1 0.5 ]`.
    """
    body = text.strip()
    if body.startswith(b"["):
        body = body[1:-1]
    if b"_" in body:  # Python reads 1_0 as ten.
        raise BadInputError(_NOT_NUMBERS)
    try:
        if b"\n" in body:
            rows = [row for line in body.splitlines() if (row := line.split())]
            if len({len(row) for row in rows}) > 1:
                raise BadInputError("the rows of the matrix differ in length")
            values = _floats([word for row in rows for word in row])
            return values.reshape(len(rows), len(rows[0]) if rows else 0)
        words = body.split()
        if _NOT_INTEGER.search(body) or (not words and b"[" in text):
            return _floats(words)
        wide = np.array([int(word) for word in words], np.int64)
    except ValueError:
        raise BadInputError(_NOT_NUMBERS) from None
    except OverflowError:
        raise BadInputError("the ark object holds an integer beyond 64 bits") from None
    narrow = wide.astype(np.int32)
    return narrow if np.array_equal(narrow, wide) else wide


def _floats(words: list[bytes]) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.fromiter(map(float, words), np.float64, len(words)).astype(np.float32)


def parse_shape(text: str, limits: Limits) -> list[int]:
    try:
        shape: list[int] = parse_numbers(text, "csv_int").tolist()
    except BadInputError:
        shape = []
    if not 0 < len(shape) <= _MOST_AXES or min(shape) < 0:
        raise BadInputError(f"{text[:40]!r} is not a shape, such as 3,4")
    limits.check_shape(shape)
    return shape


def random_array(
    shape: list[int], bounds: tuple[int, int] | None, seed: int, name: str, key: str
) -> NDArray[Any]:
    """Draw whole numbers within `bounds`, or else normal floats. Only the arguments decide them."""
    digest = hashlib.sha256(json.dumps([seed, name, key]).encode()).digest()
    generator = np.random.default_rng(int.from_bytes(digest, "little"))
    if bounds:
        return generator.integers(bounds[0], bounds[1], shape, np.int64)
    return generator.standard_normal(shape, np.float32)
