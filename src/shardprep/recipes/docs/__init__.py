"""Pages as tiles, with tokenized text, for document models."""

from shardprep.recipes.docs.recipe import Docs

__all__ = ["Docs"]
