"""What the JSON of a manifest or an index may hold."""

import json
import re
from typing import Any

import numpy as np

LARGEST_COUNT = 1 << 53

_DEEPEST = 100
_NUMBER_TYPE = re.compile(r"\|[biu]1|<[iu][248]|<f(?:[248]|16)|<c(?:8|16|32)")
_DIGEST = re.compile(r"[0-9a-f]{16}")


def parse_json(data: bytes) -> Any:
    """Raises ValueError, and nothing else, for what is not JSON."""
    try:
        return json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def check_depth(value: Any) -> None:
    """Copying or printing a value takes more of the stack than parsing it did."""
    level = [value]
    for _ in range(_DEEPEST):
        lists = (each.values() if isinstance(each, dict) else each for each in level)
        level = [inner for each in lists for inner in each if isinstance(inner, dict | list)]
    if level:
        raise ValueError("it is nested too deeply")


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < LARGEST_COUNT


def is_tally(value: object) -> bool:
    return isinstance(value, dict) and all(
        type(count) is int and count.bit_length() <= 128 for count in value.values()
    )


def is_digest(value: object) -> bool:
    return isinstance(value, str) and _DIGEST.fullmatch(value) is not None


def number_type(name: str) -> np.dtype[Any]:
    """NumPy would also take objects, whose bytes are pointers, and evaluate parts of a name."""
    if not _NUMBER_TYPE.fullmatch(name):
        raise ValueError(f"{name!r} is not a type of numbers")
    return np.dtype(name)
