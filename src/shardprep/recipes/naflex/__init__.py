"""Images as patches on a grid that keeps their aspect ratio, as SigLIP 2's NaFlex models take."""

from shardprep.recipes.naflex.recipe import Naflex

__all__ = ["Naflex"]
