"""Checks of option values, worded alike everywhere."""

import operator
from collections.abc import Sequence
from typing import Any

from shardprep.errors import OptionError


def flag(name: str) -> str:
    """An option as the command line spells it."""
    return "--" + name.replace("_", "-")


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """`value` as a plain int, if it is a whole number in the range."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < least or (most is not None and number > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise OptionError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return number


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")
