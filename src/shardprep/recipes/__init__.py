"""The recipes. Importing one loads neither a decoder nor torch."""

from shardprep.recipes.naflex import Naflex

__all__ = ["Naflex"]
