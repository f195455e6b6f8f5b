"""Mistakes in a user's own recipe that show before any work is done."""

import inspect
import json
import re

from shardprep import recipes
from shardprep.errors import OptionError
from shardprep.interface import Recipe
from shardprep.interface.definition import option_fields
from shardprep.interface.json_values import as_json
from shardprep.recipes.files import FileRecipe

BUILT_IN: dict[str, type[Recipe]] = {
    recipe.name: recipe for recipe in (getattr(recipes, name) for name in recipes.__all__)
}

_NAME = re.compile(r"\w[\w.-]*")
# Datasets exist whose recipe has an option `input_timeout`, so only an ambiguous call is refused.
_OF_EVERY_JOB = {
    *("source", "out", "recipe", "progress", "dry_run", "help", "storage_options"),
    *("workers", "shard_size", "compress", "on_error", "overwrite", "limit", "max_rejects"),
    *("append", "part", "engine", "ray_address", "cls"),
}


def check_class(kind: type[Recipe]) -> None:
    if kind in BUILT_IN.values():
        return
    title, name = kind.__name__, getattr(kind, "name", None)
    base = FileRecipe if issubclass(kind, FileRecipe) else Recipe
    for option in (field.name for field in option_fields(kind)):
        if option in ("name", "version"):
            raise OptionError(
                f"{title}.{option} has a type, which makes it an option.\n"
                f"Write it without one: {option} = {getattr(kind, option, ...)!r}"
            )
        if option in _OF_EVERY_JOB or hasattr(base, option):
            raise OptionError(
                f"{title} has an option {option!r}, a word that every recipe already uses.\n"
                "Give the option another name."
            )
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise OptionError(
            f"{title} needs a name of letters, digits, - and _, by which its datasets find it.\n"
            f"Add to the class: name = {title.lower()!r}"
        )
    if name in BUILT_IN:
        raise OptionError(
            f"{title} has the name {name!r}, which belongs to a built-in recipe.\n"
            f"Give it its own, such as: name = 'my-{name}'"
        )
    if inspect.isabstract(kind):
        missing = ", ".join(sorted(kind.__abstractmethods__))
        raise OptionError(f"{title} is not complete.\nDefine: {missing}.")


def check_values(recipe: Recipe) -> None:
    """The manifest records the options, and a resumed job and the reader get them from there."""
    if type(recipe) in BUILT_IN.values():
        return
    for field in option_fields(type(recipe)):
        if field.metadata.get("location"):
            continue
        value = getattr(recipe, field.name)
        try:
            as_json(value)
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise OptionError(
                f"the option {field.name} of {recipe.name} is {value!r}, which is not JSON.\n"
                "Use strings, finite numbers, True, False, None, lists, and dicts with string keys."
            ) from error
