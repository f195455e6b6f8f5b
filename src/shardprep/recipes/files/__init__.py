"""The base of a user's own recipe that makes samples of each file in a folder."""

from shardprep.recipes.files.recipe import FileRecipe

__all__ = ["FileRecipe"]
