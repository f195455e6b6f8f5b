"""Cutting a picture into tiles."""

import functools

import numpy as np
from numpy.typing import NDArray

from shardprep.interface.buffers import BufferPool
from shardprep.media.images import Picture
from shardprep.media.pixels import to_planes
from shardprep.recipes.docs.recipe import Docs
from shardprep.recipes.docs.schemes import Layout

Pixels = NDArray[np.uint8]

_pool = BufferPool()


@functools.lru_cache(maxsize=1024)
def _layout(recipe: Docs, width: int, height: int) -> Layout:
    assert recipe.max_tiles
    return recipe.scheme.layout(width, height, recipe.side, recipe.max_tiles)


def cut_tiles(recipe: Docs, picture: Picture) -> Pixels:
    """(tiles, 3, side, side): the grid's row by row, and the overview where the scheme puts it."""
    side, layout = recipe.side, _layout(recipe, picture.width, picture.height)
    count = layout.columns * layout.rows
    overview = recipe.overview and count > 1
    first = int(overview and recipe.scheme.overview_first)
    tiles = _pool.empty((count + overview, 3, side, side), np.uint8)
    content = to_planes(picture.resized(*layout.content), _pool)
    left = (layout.columns * side - layout.content[0]) // 2
    top = (layout.rows * side - layout.content[1]) // 2
    for number in range(count):
        row, column = divmod(number, layout.columns)
        _paste(content, tiles[first + number], top - row * side, left - column * side)
    if overview:
        tiles[0 if first else count] = to_planes(picture.resized(side, side), _pool)
    return tiles


def _paste(content: Pixels, tile: Pixels, top: int, left: int) -> None:
    """Put `content` with its corner at (top, left) of a white tile, which clips it."""
    side = tile.shape[-1]
    visible = content[:, max(0, -top) : max(0, side - top), max(0, -left) : max(0, side - left)]
    _, height, width = visible.shape
    if (height, width) != (side, side):
        tile.fill(255)
    top, left = max(0, top), max(0, left)
    tile[:, top : top + height, left : left + width] = visible
