"""From a manifest to its recipe. A manifest only picks among known recipes; it imports nothing."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from shardprep import recipes
from shardprep.errors import DatasetError, OptionError
from shardprep.format.manifest import Manifest
from shardprep.interface import Recipe
from shardprep.interface.options import one_of

_KNOWN: dict[str, type[Recipe]] = {
    recipe.name: recipe for recipe in (getattr(recipes, name) for name in recipes.__all__)
}
_UPGRADE = "Upgrade with: pip install --upgrade shardprep"


def recipe_of(manifest: Manifest, label: str) -> Recipe:
    recipe = _KNOWN.get(manifest.recipe)
    if recipe is None or manifest.recipe_version > recipe.version:
        raise DatasetError(
            f"{label} was made by version {manifest.recipe_version} of the recipe "
            f"{manifest.recipe!r}, which this release does not have.\n{_UPGRADE}"
        )
    try:
        return recipe.restore(manifest.options, manifest.facts)
    except (TypeError, OptionError) as error:
        raise DatasetError(
            f"{label} has options that this release does not take ({error}).\n{_UPGRADE}"
        ) from error


def make_recipe(recipe: Recipe | str, options: Mapping[str, Any]) -> Recipe:
    """A recipe, or the one with this name, with these options."""
    if isinstance(recipe, str):
        one_of("recipe", recipe, list(_KNOWN))
    elif not isinstance(recipe, Recipe):
        raise OptionError(f"give a recipe such as shardprep.Naflex(), not {recipe!r}.")
    kind = _KNOWN[recipe] if isinstance(recipe, str) else type(recipe)
    known = [field.name for field in dataclasses.fields(kind)]
    if unknown := [name for name in options if name not in known]:
        raise OptionError(f"{kind.name} has no option {unknown[0]!r}; it has: {', '.join(known)}.")
    if isinstance(recipe, str):
        return kind(**options)
    return dataclasses.replace(recipe, **options) if options else recipe
