"""Queries with their positive and negative passages, tokenized as ColBERT trains on them."""

from shardprep.recipes.triples.recipe import Triples

__all__ = ["Triples"]
