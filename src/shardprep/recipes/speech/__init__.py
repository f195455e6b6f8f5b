"""Utterances with any of ESPnet's data types, from its tables or a Kaldi folder."""

from shardprep.recipes.speech.recipe import Speech

__all__ = ["Speech"]
