"""Checks of option values, worded alike everywhere."""

import operator
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from shardprep.errors import OptionError

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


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


def as_names(values: str | Iterable[str] | None) -> list[str]:
    if values is None:
        return []
    return [values] if isinstance(values, str) else list(values)


def some_of(name: str, values: str | Iterable[str] | None, choices: Sequence[str]) -> list[str]:
    """No name, one or several as a list, if each is among the choices."""
    chosen = as_names(values)
    for value in chosen:
        one_of(f"each of {name}", value, choices)
    return chosen


def parse_size(name: str, value: int | str, least: int = 1) -> int:
    """Bytes, from a number or a text such as `256MB` (powers of 1000) or `1GiB` (of 1024)."""
    size = -1
    if match := _SIZE.fullmatch(str(value).strip()):
        power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
        size = round(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if size < least:
        raise OptionError(f"{name} must be a size such as 256MB or 1GiB, not {value!r}.")
    return size


def portable_name(name: str | None) -> str | None:
    """A hub name or a relative path as it is, and any other path's last part, for the manifest."""
    if name and (os.path.isabs(name) or name.startswith(".")):
        return os.path.basename(os.path.abspath(name))
    return name
