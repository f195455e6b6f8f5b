"""Parse the text form of Kaldi's vectors and matrices.

kaldiio chooses the type from the first number alone, and so fails on `[ 1 1 0.5 ]`.
"""

import re

import numpy as np

from shardprep.errors import BadInputError

_NOT_INTEGER = re.compile(rb"[^-+0-9\s]")
_NOT_NUMBERS = "the ark object holds text that is not numbers"


def parse_text(text: bytes) -> np.ndarray:
    """Matrices are float32. A vector is integers if every number is written as one."""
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
