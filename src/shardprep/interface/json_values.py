"""Values that come back from JSON as they went in, but for tuples, which come back as lists."""

import sys
from collections.abc import Mapping
from typing import Any


def as_json(value: Any) -> Any:
    """A copy made of Python's own types, or a TypeError that says what is in the way."""
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.number | numpy.bool_):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    if not isinstance(value, Mapping):
        raise TypeError(f"a value of type {type(value).__name__}")
    if odd := [key for key in value if not isinstance(key, str)]:
        raise TypeError(f"a dict whose key {odd[0]!r} is not a string")
    return {key: as_json(each) for key, each in value.items()}
