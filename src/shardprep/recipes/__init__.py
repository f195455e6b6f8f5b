"""The recipes. Importing one loads neither a decoder nor torch."""

from shardprep.interface import Recipe
from shardprep.recipes.docs import Docs
from shardprep.recipes.naflex import Naflex
from shardprep.recipes.patches import Patches
from shardprep.recipes.speech import Speech
from shardprep.recipes.triples import Triples

__all__ = ["Docs", "Naflex", "Patches", "Speech", "Triples"]

BUILT_IN: dict[str, type[Recipe]] = {
    recipe.name: recipe for recipe in (Naflex, Docs, Patches, Speech, Triples)
}
