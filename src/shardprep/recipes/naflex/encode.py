"""The writing half: images to uint8 patches."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from shardprep.errors import BadInputError
from shardprep.interface import Facts, Input, Members, Record, Survey
from shardprep.media.image_manifest import naming_the_file, scan_image_manifest
from shardprep.media.image_sources import check_source, image_source, scan_files
from shardprep.media.images import Picture
from shardprep.media.input_files import InputFiles, place_of
from shardprep.media.limits import Limits
from shardprep.media.search import PLACE, Search
from shardprep.media.single_image import picture_of
from shardprep.recipes.naflex.grids import Grid, choose_grid
from shardprep.recipes.naflex.recipe import Naflex

_RECORD_OVERHEAD = 2048
_SIDECAR_NAMES = {"txt": "caption", "cls": "label"}
_LARGEST_SCORE = float(np.finfo(np.float32).max)


def scan(recipe: Naflex, source: str, survey: Survey) -> Iterator[Input]:
    weight = recipe.max_patches * recipe.patch_values + _RECORD_OVERHEAD
    survey.facts.update(scores=False, metadata=False)
    images, search = image_source(source, recipe.data_root), Search(int(recipe.max_member_size))
    check_source(images, search, recipe.data_root, recipe.encoding)
    if images.kind != "manifest":
        for item, _ in scan_files(images, search, weight, survey):
            if item.payload and place_of(item).get("sidecars"):
                survey.facts["metadata"] = True
            yield item
        return
    for item, _ in scan_image_manifest(
        images, search, recipe.encoding, Limits.of(recipe), weight, numeric=["score"]
    ):
        columns = set(item.payload or ()) - {PLACE}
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
        self._files = InputFiles(
            image_source(source, recipe.data_root), recipe.encoding, Limits.of(recipe)
        )
        self._reader = recipe.image_reader()

    def prefetch(self, inputs: Sequence[Input]) -> None:
        self._files.prefetch(inputs)

    def __call__(self, item: Input) -> list[Record]:
        metadata = dict(item.payload or {})
        metadata.pop(PLACE, None)
        score = self._checked(metadata.pop("score", None))
        with naming_the_file(item):
            metadata |= _metadata_of(self._files.sidecars(item))
            picture = self._reader.open(self._files.read(item))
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


def _metadata_of(sidecars: dict[str, Any]) -> dict[str, Any]:
    given = sidecars.get("json", {})
    named = {name: sidecars[kind] for kind, name in _SIDECAR_NAMES.items() if kind in sidecars}
    return (given if isinstance(given, dict) else {"json": given}) | named


def members_of(recipe: Naflex, image: Image | bytes | str | os.PathLike[str]) -> Members:
    """The record that an image would be stored as."""
    patches, grid = cut_patches(recipe, picture_of(recipe.image_reader(), image))
    return {"patches": patches, "json": {"grid": grid}}
