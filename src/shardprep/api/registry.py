"""From a name to its recipe, and the checks of a user's own recipe that need no work done.

A manifest only picks among the classes that the program has defined. It imports nothing.
"""

import dataclasses
import inspect
import json
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from shardprep.errors import DatasetError, OptionError, ShardprepError
from shardprep.format.layout import MANIFEST, damaged
from shardprep.format.manifest import Manifest
from shardprep.interface import Recipe
from shardprep.interface.collator import TRIPS, InconsistentError
from shardprep.interface.options import check_options
from shardprep.interface.recipe import defined_recipes, option_fields
from shardprep.interface.records import as_json
from shardprep.recipes import BUILT_IN
from shardprep.recipes.own import FileRecipe, RowRecipe
from shardprep.write.settings import Settings

if TYPE_CHECKING:
    from shardprep.read.catalog import Catalog

_UPGRADE = "Upgrade shardprep to read it."
_IMPORT = "If it is a recipe of your own, first import the module that defines it"


def recipe_of(manifest: Manifest, label: str, given: type[Recipe] | None = None) -> Recipe:
    kind = _known().get(manifest.recipe) if given is None else _fitting(given, manifest, label)
    if kind is None:
        raise DatasetError(
            f"{label} was made by the recipe {manifest.recipe!r}, which this program has not "
            f"defined.\n{_IMPORT}, or pass recipe=TheClass. If not, upgrade shardprep."
        )
    reader, cure = "this release", _UPGRADE
    if kind not in BUILT_IN.values():
        reader = f"the class {kind.__module__}.{kind.__qualname__}"
        cure = "Use the code that made the dataset, or prepare it again with --overwrite."
    if manifest.recipe_version > kind.version:
        raise DatasetError(
            f"{label} was made by version {manifest.recipe_version} of the recipe "
            f"{manifest.recipe!r}, and {reader} has version {kind.version}.\n{cure}"
        )
    try:
        return kind.restore(manifest.options, manifest.facts)
    except (TypeError, ValueError) as error:
        raise DatasetError(
            f"{label} has options that {reader} does not take ({error}).\n{cure}"
        ) from error


def make_recipe(recipe: Recipe | type[Recipe] | str, options: Mapping[str, Any]) -> Recipe:
    """Return a recipe, or one of this class or name, with these options."""
    kind = _class_of(recipe)
    check_class(kind)
    fields = [field for field in option_fields(kind) if field.init]
    known = [field.name for field in fields]
    if unknown := [name for name in options if name not in known]:
        listed = ", ".join(known) or "none"
        raise OptionError(f"{kind.name} has no option {unknown[0]!r}; it has: {listed}.")
    if isinstance(recipe, Recipe):
        made = dataclasses.replace(recipe, **options) if options else recipe
    else:
        for field in fields:
            required = field.default is field.default_factory is dataclasses.MISSING
            if required and field.name not in options:
                raise OptionError(f"{kind.name} needs the option {field.name!r}.")
        made = kind(**options)
    if isinstance(made, RowRecipe):
        check_options(made)  # A user's __post_init__ need not call the one that does this.
    check_values(made)
    return made


def refuse_ambiguous(recipe: Recipe | type[Recipe] | str, settings: Collection[str]) -> None:
    """Raise if one of the job settings that a caller gave is also an option of the recipe."""
    kind = _class_of(recipe)
    check_class(kind)
    for field in option_fields(kind):
        if field.init and field.name in settings:
            raise OptionError(
                f"{field.name}= could be the option of {kind.__name__}, or the setting that every "
                f"job has.\nGive the option another name, or pass it only to the class: "
                f"{kind.__name__}({field.name}=...)."
            )


def _known() -> dict[str, type[Recipe]]:
    return {**defined_recipes(), **BUILT_IN}


def _class_of(recipe: object) -> type[Recipe]:
    if isinstance(recipe, str):
        if recipe not in (known := _known()):
            raise OptionError(
                f"recipe must be one of {', '.join(known)}, not {recipe!r}.\n{_IMPORT}."
            )
        return known[recipe]
    kind = recipe if isinstance(recipe, type) else type(recipe)
    if not issubclass(kind, Recipe):
        raise OptionError(f"give a recipe such as shardprep.Naflex(), not {recipe!r}.")
    return kind


def _fitting(given: object, manifest: Manifest, label: str) -> type[Recipe]:
    if not (isinstance(given, type) and issubclass(given, Recipe)):
        raise OptionError(
            f"recipe must be a recipe's class, not {given!r}.\nThe dataset has the options."
        )
    check_class(given)
    if given.name != manifest.recipe:
        raise OptionError(
            f"{label} was made by the recipe {manifest.recipe!r}, and {given.__name__} is "
            f"{given.name!r}.\nPass the class that made it."
        )
    return given


_NAME = re.compile(r"\w[\w.-]*")
# Datasets exist whose recipe has an option `input_timeout`, so only an ambiguous call is refused.
_OF_EVERY_JOB = {
    *("source", "out", "recipe", "progress", "dry_run", "help", "cls"),
    *(field.name for field in dataclasses.fields(Settings) if field.name != "input_timeout"),
}


def check_class(kind: type[Recipe]) -> None:
    if kind in BUILT_IN.values():
        return
    title, name = kind.__name__, getattr(kind, "name", None)
    base = next(each for each in (FileRecipe, RowRecipe, Recipe) if issubclass(kind, each))
    inherited = {field.name for field in option_fields(base)}
    for option in (field.name for field in option_fields(kind) if field.name not in inherited):
        if option in ("name", "version", *(("media", "suffixes") if base is RowRecipe else ())):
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
    """Refuse options that are not JSON, as readers get them from the manifest."""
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


def checked_recipe(catalog: "Catalog", given: type[Recipe] | None) -> Recipe:
    """Return the recipe that a manifest describes, if it could have written that manifest."""
    manifest, label = catalog.manifest, catalog.folder.label(MANIFEST)
    try:
        recipe = recipe_of(manifest, catalog.folder.label(), given)
    except ShardprepError:
        raise
    except TRIPS as error:
        raise damaged(label, f"its options cannot be used ({error!r:.200})") from error
    for field in option_fields(type(recipe)):
        # Such as allow_commands, which a job made from `dataset.recipe` would obey.
        if field.metadata.get("location") and field.name in manifest.options:
            raise damaged(label, f"it sets {field.name!r}, which no manifest records")
    for name, value in recipe.options().items():
        manifest.options.setdefault(name, value)  # It was added since, and is at its default.
    if type(recipe) in BUILT_IN.values() or type(recipe).collator is FileRecipe.collator:
        try:
            recipe.collator()(recipe, manifest.facts)  # With no option that could be to blame.
        except (InconsistentError, *TRIPS) as error:
            raise damaged(label, f"its facts cannot be used ({error!r:.200})") from error
    return recipe
