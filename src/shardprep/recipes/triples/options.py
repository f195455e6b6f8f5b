"""The options of `prep triples`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from shardprep.errors import OptionError
from shardprep.interface.options import between, option, parse_size, user_path, whole_number
from shardprep.recipes.base import TableRecipe, TokenizerRecipe, tokenizer_option

_LONGEST = 65535  # Lengths are stored as uint16.
_LENGTH = "In tokens, the special ones included."


def _parse_marker(name: str, value: int | str | None) -> int | str | None:
    if value is None or str(value).lower() == "none":
        return None
    if value == "":
        raise OptionError(f"{name} must be an id, a token or none.")
    if isinstance(value, str) and not (value.isascii() and value.isdecimal()):
        return value
    return whole_number(name, int(value) if isinstance(value, str) else value, 0)


def _marker_option(default: int) -> Any:
    text = "Follows the tokenizer's first special token."
    return option(default, _parse_marker, help=text, affects="bytes", metavar="ID|TOKEN|none")


def _texts_option(text: str) -> Any:
    return option(None, user_path, help=text, affects="nothing", metavar="FILE", group="Source")


def _column_names(name: str, value: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(each.strip() for each in (value.split(",") if isinstance(value, str) else value))


@dataclass(frozen=True, kw_only=True)
class TriplesOptions(TokenizerRecipe, TableRecipe):
    tokenizer: str = tokenizer_option("google-bert/bert-base-uncased")
    query_maxlen: int = option(32, between(1, _LONGEST), help=_LENGTH)
    doc_maxlen: int = option(180, between(1, _LONGEST), help=_LENGTH, affects="bytes")
    query_marker: int | str | None = _marker_option(1)
    doc_marker: int | str | None = _marker_option(2)
    nway: int | None = option(
        None, between(2), help="Passages to keep of a row.", unset="as most have"
    )
    queries: str | None = _texts_option("The queries' texts, if the rows hold ids.")
    collection: str | None = _texts_option("The passages' texts, if the rows hold ids.")
    columns: str | Sequence[str] | None = option(
        None,
        _column_names,
        help="The names of the columns.",
        affects="bytes",
        metavar="QUERY,POSITIVE,NEGATIVE",
        group="Source",
    )
    unquote: bool = option(
        False, help="Undo CSV quoting in TSV fields.", affects="bytes", group="Source"
    )
    cache_size: int | str = option(
        "128MB",
        partial(parse_size, least=0),
        help="For the ids of repeated texts and words, per worker.",
        affects="nothing",
        metavar="SIZE",
        group="Limits",
    )
