"""The writing half: images to uint8 patches."""

import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from shardprep.errors import BadInputError
from shardprep.interface import Facts, Input, Members, Record, Survey
from shardprep.media.files import read_file
from shardprep.media.folders import scan_folder
from shardprep.media.image_manifest import (
    images_root,
    is_folder_source,
    naming_the_file,
    scan_image_manifest,
)
from shardprep.media.images import Picture, is_image_file
from shardprep.media.single_image import picture_of
from shardprep.recipes.naflex.grids import Grid, choose_grid
from shardprep.recipes.naflex.recipe import Naflex

_RECORD_OVERHEAD = 2048
_LARGEST_SCORE = float(np.finfo(np.float32).max)


def scan(recipe: Naflex, source: str, survey: Survey) -> Iterator[Input]:
    weight = recipe.max_patches * recipe.patch_values + _RECORD_OVERHEAD
    survey.facts.update(scores=False, metadata=False)
    if is_folder_source(source, recipe.data_root, recipe.encoding, is_image_file):
        yield from scan_folder(source, is_image_file, weight, survey)
        return
    rows = scan_image_manifest(source, recipe.data_root, recipe.encoding, weight, numeric=["score"])
    for item in rows:
        columns = set(item.payload or ())
        survey.facts["scores"] |= "score" in columns
        survey.facts["metadata"] |= bool(columns - {"score"})
        yield item


def cut_patches(recipe: Naflex, picture: Picture) -> tuple[NDArray[np.uint8], Grid]:
    """Patches row by row, each flattened as (y, x, channel)."""
    side = recipe.patch_size
    rows, columns = choose_grid(
        recipe.grid, picture.height, picture.width, side, recipe.max_patches
    )
    pixels = picture.resized(columns * side, rows * side)
    patches = pixels.reshape(rows, side, columns, -1).swapaxes(1, 2).copy()
    return patches.reshape(rows * columns, -1), (rows, columns)


class NaflexEncoder:
    def __init__(self, recipe: Naflex, source: str, facts: Facts) -> None:
        self._recipe = recipe
        self._facts = facts
        self._root = images_root(source, recipe.data_root)
        self._reader = recipe.image_reader()

    def __call__(self, item: Input) -> list[Record]:
        metadata = dict(item.payload or {})
        score = self._checked(metadata.pop("score", None))
        with naming_the_file(item):
            picture = self._reader.open(read_file(self._root, item.files[0]))
            patches, grid = cut_patches(self._recipe, picture)
        fields: dict[str, Any] = {"grid": grid}
        columns: dict[str, Any] = {"length": [len(patches)], "grid": [grid]}
        if score is not None:
            fields["score"], columns["score"] = score, [score]
        if self._facts["metadata"]:
            fields["metadata"] = json.dumps(metadata)
        return [Record([item.id], {"patches": patches}, fields, columns)]

    def _checked(self, score: float | None) -> float | None:
        if score is None and self._facts["scores"]:
            raise BadInputError("it has no score, and other rows do")
        if score is not None and abs(score) > _LARGEST_SCORE:
            raise BadInputError(f"its score {score} does not fit a float32")
        return score


def members_of(recipe: Naflex, image: Image | bytes | str | os.PathLike[str]) -> Members:
    """The record that an image would be stored as."""
    patches, grid = cut_patches(recipe, picture_of(recipe.image_reader(), image))
    return {"patches": patches, "json": {"grid": grid}}
