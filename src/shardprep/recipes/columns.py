"""Which of a record's JSON values are columns of its source, for `prep info`.

It goes by the recipe's name and the dataset's facts, so a user's own class need not be there.
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from shardprep.interface import Facts
from shardprep.recipes.docs.options import IMAGE_TOKEN
from shardprep.recipes.own.forms import FORM, VALUES

Values = Mapping[str, Any]

_OF_THE_FORMAT = ("id", "ids", "rows")


def columns_in(recipe: str, facts: Facts, fields: Values) -> list[str]:
    """Return the columns in which a record has a value, given its JSON member."""
    values = _BUILT_IN.get(recipe, _own)(facts, fields)
    return [name for name, value in values.items() if value is not None and value != ""]


def _metadata(fields: Values) -> Values:
    value = json.loads(fields.get("metadata", "{}"))
    return value if isinstance(value, dict) else {"metadata": value}


def _naflex(facts: Facts, fields: Values) -> Values:
    return {**_metadata(fields), **({"score": fields["score"]} if "score" in fields else {})}


def _docs(facts: Facts, fields: Values) -> Values:
    text = None if fields["text"] == IMAGE_TOKEN else fields["text"]  # A row without any has that.
    return {**_metadata(fields), "text": text, "labels": json.loads(fields["labels"]) or None}


def _speech(facts: Facts, fields: Values) -> Values:
    tokenized = dict.fromkeys(facts.get("tokenized", ()), True)
    return {**fields.get("texts", {}), **tokenized, **_metadata(fields)}


def _own(facts: Facts, fields: Values) -> Values:
    values = {name: value for name, value in fields.items() if name not in _OF_THE_FORMAT}
    return values[VALUES] if FORM in facts and isinstance(values.get(VALUES), dict) else values


_BUILT_IN: dict[str, Callable[[Facts, Values], Values]] = {
    "naflex": _naflex,
    "docs": _docs,
    "speech": _speech,
    "patches": lambda facts, fields: {},
    "triples": lambda facts, fields: {"scores": True} if facts.get("scores") else {},
}
