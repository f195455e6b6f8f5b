"""An image put together again from its patches."""

import json
from collections.abc import Iterator

from shardprep.interface.preview import Panel, Picture, StoredSample, Text
from shardprep.recipes.naflex.recipe import Naflex


def preview(recipe: Naflex, sample: StoredSample) -> Iterator[Panel]:
    fields, side = sample.members["json"], recipe.patch_size
    rows, columns = fields["grid"]
    patches = sample.members["patches"].reshape(rows, columns, side, side, 3)
    pixels = patches.swapaxes(1, 2).reshape(rows * side, columns * side, 3)
    yield Picture(f"{rows} rows x {columns} columns = {rows * columns} patches", pixels, grid=side)
    if "score" in fields:
        yield Text("score", fields["score"])
    for name, value in json.loads(fields.get("metadata", "{}")).items():
        yield Text(name, value)
