"""One page in memory, through the code that prepares datasets."""

import functools

import numpy as np

from shardprep.interface import Sample
from shardprep.media.single_image import ImageLike, picture_of
from shardprep.recipes.docs.collate import DocsCollator
from shardprep.recipes.docs.prompts import Prompter
from shardprep.recipes.docs.recipe import Docs
from shardprep.recipes.docs.tiles import cut_tiles


@functools.lru_cache(maxsize=4)
def _prompter(recipe: Docs) -> Prompter:
    return Prompter(recipe, recipe.tokenizer_spec())


def sample_of(recipe: Docs, image: ImageLike, text: str, page: int, normalize: bool) -> Sample:
    reader = recipe.image_reader(recipe.scheme.resample)
    tiles = cut_tiles(recipe, picture_of(reader, image, page - 1, recipe.dpi))
    prompter = _prompter(recipe)
    ids = prompter(text, len(tiles), None, open_ended=bool(recipe.answer)).ids
    fields = {"text": text, "labels": "{}", "metadata": "{}", "answer_start": len(ids)}
    members = {"pixel_values": tiles, "input_ids": np.array(ids), "json": fields}
    return DocsCollator(recipe, prompter.facts, normalize=normalize).sample(members, 0)
