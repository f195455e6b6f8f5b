"""From a manifest to its recipe. A manifest only picks among known recipes; it imports nothing."""

from shardprep import recipes
from shardprep.errors import DatasetError, OptionError
from shardprep.format.manifest import Manifest
from shardprep.interface import Recipe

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
