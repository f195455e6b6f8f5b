"""The recipe that a manifest describes, if its options and facts are ones that it could write."""

from shardprep.api.own_recipes import BUILT_IN
from shardprep.api.recipes import recipe_of
from shardprep.errors import ShardprepError
from shardprep.format.damage import damaged
from shardprep.format.layout import MANIFEST
from shardprep.interface import Recipe
from shardprep.interface.consistency import TRIPS, InconsistentError
from shardprep.interface.definition import option_fields
from shardprep.read.catalog import Catalog
from shardprep.recipes.files import FileRecipe


def checked_recipe(catalog: Catalog, given: type[Recipe] | None) -> Recipe:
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
