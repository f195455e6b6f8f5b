"""A page's tiles in the model's order, and its tokens with their labels."""

import json
from collections.abc import Iterator

import numpy as np

from shardprep.interface import Facts
from shardprep.interface.preview import Panel, Picture, StoredSample, Text, Tokens
from shardprep.recipes.docs.recipe import IMAGE_TOKEN, Docs


def preview(recipe: Docs, facts: Facts, sample: StoredSample) -> Iterator[Panel]:
    tiles, ids, fields = (sample.members[name] for name in ("pixel_values", "input_ids", "json"))
    for name, tile in zip(_names(recipe, len(tiles)), tiles, strict=True):
        yield Picture(name, tile.transpose(1, 2, 0))
    image = facts["image_token_id"]
    yield Tokens(
        "input_ids",
        ids,
        loss=(np.arange(len(ids)) >= fields["answer_start"]) & (ids != image),
        truncated=sample.columns["truncated"],
        cut_at=sample.columns["cut_at"],
        added={image: IMAGE_TOKEN},
    )
    for name in ("labels", "metadata"):
        if value := json.loads(fields[name]):
            yield Text(name, value)


def _names(recipe: Docs, count: int) -> list[str]:
    overview = recipe.overview and count > 1
    names = [f"tile {number + 1}" for number in range(count - overview)]
    if overview:
        names.insert(0 if recipe.scheme.overview_first else count, "overview")
    return names
