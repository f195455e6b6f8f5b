"""Small squares cut at the same places from aligned frames, for image-to-image models."""

from shardprep.recipes.patches.recipe import Patches

__all__ = ["Patches"]
