"""From a name to its recipe. A manifest only picks among defined classes; it imports nothing."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from shardprep.api.own_recipes import BUILT_IN, check_class, check_values
from shardprep.errors import DatasetError, OptionError
from shardprep.format.manifest import Manifest
from shardprep.interface import Recipe
from shardprep.interface.definition import defined_recipes, option_fields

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
    """A recipe, or one of this class or name, with these options."""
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
