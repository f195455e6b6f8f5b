"""The bases of a user's own recipes, which make samples of each file or of each row."""

from shardprep.recipes.own.files import FileRecipe
from shardprep.recipes.own.rows import RowRecipe

__all__ = ["FileRecipe", "RowRecipe"]
