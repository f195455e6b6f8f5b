"""Where an image goes on a grid of tiles, in each scheme."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

Tiling = Literal["tinydoc", "internvl"]
Size = tuple[int, int]


class TileLayout(NamedTuple):
    """The image is resized to `content`, and centred on a white canvas of whole tiles."""

    columns: int
    rows: int
    content: Size


def tinydoc_layout(width: int, height: int, side: int, budget: int) -> TileLayout:
    """Lay out as many tiles as the image covers, up to the largest square in the budget."""
    columns, rows = (min(math.isqrt(budget), -(-length // side)) for length in (width, height))
    if columns * rows == 1:
        return TileLayout(1, 1, (side, side))
    # In floats and in this order, as upstream has it: some sides come out one pixel short.
    scale = min(columns * side / width, rows * side / height)
    return TileLayout(columns, rows, (max(1, int(width * scale)), max(1, int(height * scale))))


def internvl_layout(width: int, height: int, side: int, budget: int) -> TileLayout:
    """Take the grid nearest in shape. Of equals the larger wins, if the image half fills it."""
    grids = [(c, r) for c in range(1, budget + 1) for r in range(1, budget // c + 1)]
    best, least = (1, 1), math.inf
    for columns, rows in sorted(grids, key=math.prod):
        distance = abs(width / height - columns / rows)
        if distance < least or (
            distance == least and 2 * width * height > side**2 * columns * rows
        ):
            best, least = (columns, rows), distance
    return TileLayout(*best, (best[0] * side, best[1] * side))


class Scheme(NamedTuple):
    layout: Callable[[int, int, int, int], TileLayout]
    resample: Literal["bilinear", "bicubic"]
    overview_first: bool
    defaults: dict[str, object]


SCHEMES: dict[Tiling, Scheme] = {
    "tinydoc": Scheme(
        tinydoc_layout,
        "bilinear",
        overview_first=True,
        defaults={"tile_size": 384, "max_tiles": 4, "mean": (0.5,) * 3, "std": (0.5,) * 3},
    ),
    "internvl": Scheme(
        internvl_layout,
        "bicubic",
        overview_first=False,
        defaults={
            "tile_size": 448,
            "max_tiles": 12,
            "mean": (0.485, 0.456, 0.406),
            "std": (0.229, 0.224, 0.225),
        },
    ),
}


def tile_titles(scheme: Scheme, overview: bool, count: int) -> list[str]:
    """Name each of a page's tiles, in their stored order."""
    overview = overview and count > 1
    titles = [f"tile {number + 1}" for number in range(count - overview)]
    if overview:
        titles.insert(0 if scheme.overview_first else count, "overview")
    return titles
