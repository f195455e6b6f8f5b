"""`--storage-option`: fsspec's options from the command line, and showing them without secrets."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from shardprep.errors import OptionError, ShardprepError
from shardprep.storage import redact

StoragePairs = Annotated[
    list[str] | None,
    typer.Option(
        "--storage-option",
        metavar="KEY=VALUE",
        help="One of fsspec's options for URLs, such as anon=true; repeat it for more.",
        rich_help_panel="Job",
    ),
]

# Each file system has its own names for credentials, so any other value counts as one.
_PUBLIC = {"addressing_style", "endpoint_url", "profile", "project", "region_name"}
_SHORTEST_HIDDEN = 6  # Shorter values would blot out ordinary words and numbers.


@contextmanager
def storage_options(pairs: Sequence[str] | None) -> Iterator[dict[str, Any] | None]:
    """Give the options that the flags spell, and keep their secrets out of the block's errors."""
    options = _parse(pairs or ())
    try:
        yield options or None
    except ShardprepError as error:
        secrets = (str(value) for keys, value in _leaves(options) if not _is_public(keys, value))
        message = str(error)
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_HIDDEN:
                message = message.replace(secret, "***").replace(repr(secret)[1:-1], "***")
        error.args = (message,)
        raise


def as_flags(options: Mapping[str, Any]) -> str:
    """Spell the options for a shell, each after a space, with `...` in place of a secret."""
    pairs = (
        f"{'.'.join(keys)}={_spelled(value) if _is_public(keys, value) else '...'}"
        for keys, value in _leaves(options)
    )
    return "".join(f" --storage-option {shlex.quote(pair)}" for pair in pairs)


def as_python(value: Any, keys: tuple[str, ...] = ()) -> str:
    """Spell the options as a dict, with `...` in place of a secret."""
    if not isinstance(value, dict):
        return repr(value) if _is_public(keys, value) else "..."
    items = (f"{key!r}: {as_python(each, (*keys, key))}" for key, each in value.items())
    return f"{{{', '.join(items)}}}"


def _parse(pairs: Sequence[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for number, pair in enumerate(pairs, 1):
        name, equals, text = pair.partition("=")
        *parents, last = keys = name.strip().split(".")
        if not (equals and all(keys)):
            raise OptionError(  # Without its text, which may be a secret.
                f"--storage-option number {number} must be KEY=VALUE, such as anon=true."
            )
        holder = options
        for key in parents:
            if not isinstance(holder := holder.setdefault(key, {}), dict):
                raise OptionError(
                    f"--storage-option gives {key} both a value and keys of its own.\n"
                    "Leave one of them out."
                )
        holder[last] = _value_of(text)
    return options


def _value_of(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)  # NaN is not JSON, so it stays text.
    except (ValueError, RecursionError):
        return text


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) and _value_of(value) == value else json.dumps(value)


def _leaves(
    options: Mapping[str, Any], parents: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in options.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*parents, key))
        else:
            yield (*parents, key), value


def _is_public(keys: tuple[str, ...], value: Any) -> bool:
    if isinstance(value, str):
        return keys[-1] in _PUBLIC and redact(value) == value
    return isinstance(value, bool | None)
