"""The writing half: aligned frames to blocks of patches."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp, Input, Record, Tally
from shardprep.interface.buffers import BufferPool
from shardprep.interface.hashing import derive_key, scramble
from shardprep.media.image_sources import image_source
from shardprep.media.input_files import InputFiles
from shardprep.media.pixels import to_planes
from shardprep.recipes.patches import grid
from shardprep.recipes.patches.grid import Numbers, Pixels
from shardprep.recipes.patches.recipe import Patches

_BLOCK_BYTES = 150_000


class Cut(NamedTuple):
    """One draw's cells that the mask keeps."""

    cells: Numbers
    """Their rows and columns in the grid."""
    arrays: dict[str, NDArray[Any]]
    """Their `position`, and with live jitter what the reader draws from."""
    tested: int


class PatchesEncoder:
    def __init__(self, recipe: Patches, source: str, fields: list[str]) -> None:
        self._recipe = recipe
        self._files = InputFiles(image_source(source))
        self._pool = BufferPool()
        # A reader for each field, as a reader's pixels last until its next frame.
        self._readers = {field: recipe.image_reader() for field in fields}
        if "mask" in fields and recipe.background is not None:
            # On white, the transparent part of a mask would be kept.
            self._readers["mask"] = dataclasses.replace(recipe, background="black").image_reader()

    def prefetch(self, inputs: Sequence[Input]) -> None:
        self._files.prefetch(inputs)

    def __call__(self, item: Input) -> Iterator[Record | Tally]:
        recipe, frames = self._recipe, self._decode(item)
        planes = {
            recipe.member_of(field): to_planes(pixels, self._pool)
            for field, pixels in frames.items()
        }
        if recipe.whole_frames:
            yield Record([item.id], planes, {"frame": item.id})
            return
        if recipe.padding:
            margins = [(0, 0), *[(recipe.padding, recipe.padding)] * 2]
            planes = {name: np.pad(each, margins) for name, each in planes.items()}
        tested = kept = 0
        for draw in range(recipe.draws):
            cut = self._choose(frames, derive_key(recipe.seed, draw, item.id))
            tested, kept = tested + cut.tested, kept + len(cut.cells)
            yield from self._blocks(item.id, draw, cut, planes)
        if "mask" in frames:
            yield Tally({"patches_tested": tested, "patches_kept": kept})
        if not kept:
            raise BadInputError(
                f"its mask keeps none of its {tested:,} patches at --threshold {recipe.threshold}"
            )

    def _decode(self, item: Input) -> dict[str, Pixels]:
        frames: dict[str, Pixels] = {}
        for number, (field, reader) in enumerate(self._readers.items()):
            with _naming(item.files[number]):
                frames[field] = reader.open(self._files.read(item, number)).pixels()
        sizes = [f"{pixels.shape[1]}x{pixels.shape[0]}" for pixels in frames.values()]
        if len(set(sizes)) > 1:
            each = (
                f"{stamp.path} is {size}" for stamp, size in zip(item.files, sizes, strict=True)
            )
            raise BadInputError(f"the sizes disagree: {', '.join(each)}")
        needed = self._recipe.patch_size + 2 * self._recipe.jitter
        if not self._recipe.whole_frames and min(frames["input"].shape[:2]) < needed:
            raise BadInputError(
                f"it is {sizes[0]}, and a patch with its jitter needs {needed} a side"
            )
        return frames

    def _choose(self, frames: dict[str, Pixels], key: int) -> Cut:
        patch, jitter = self._recipe.patch_size, self._recipe.jitter
        tops, lefts = (
            grid.cell_starts(length, patch, jitter) for length in frames["input"].shape[:2]
        )
        arrays: dict[str, NDArray[Any]] = {}
        if self._recipe.live_jitter:
            tops, lefts, shifts = tops - jitter, lefts - jitter, np.arange(2 * jitter)
            allowed = self._passes(
                frames, (tops[:, None] + shifts).ravel(), (lefts[:, None] + shifts).ravel()
            )
            allowed = allowed.reshape(len(tops), len(shifts), len(lefts), len(shifts)).swapaxes(
                1, 2
            )
            keep = allowed.any((2, 3))
            arrays["offsets"] = np.packbits(allowed[keep].reshape(-1, len(shifts) ** 2), axis=1)
            arrays["salt"] = scramble(np.flatnonzero(keep).astype(np.uint64), key)
        else:
            tops = grid.shifted(tops, jitter, derive_key(key, "rows"))
            lefts = grid.shifted(lefts, jitter, derive_key(key, "columns"))
            keep = self._passes(frames, tops, lefts)
        cells = np.argwhere(keep)
        arrays["position"] = np.stack([tops[cells[:, 0]], lefts[cells[:, 1]]], 1).astype(np.int32)
        return Cut(cells, arrays, keep.size)

    def _passes(self, frames: dict[str, Pixels], tops: Numbers, lefts: Numbers) -> Any:
        if "mask" not in frames:
            return np.ones((len(tops), len(lefts)), bool)
        return grid.passes(
            frames["mask"], tops, lefts, self._recipe.patch_size, self._recipe.threshold
        )

    def _blocks(
        self, frame: str, draw: int, cut: Cut, planes: dict[str, Pixels]
    ) -> Iterator[Record]:
        side = self._recipe.stored_side
        ids = [f"{frame}#{draw}.{row}.{column}" for row, column in cut.cells.tolist()]
        squares = {
            name: grid.cut(each, cut.arrays["position"], side) for name, each in planes.items()
        }
        size = max(1, _BLOCK_BYTES // (3 * side**2 * len(planes)))
        for start in range(0, len(ids), size):
            arrays = {
                name: array[start : start + size] for name, array in (squares | cut.arrays).items()
            }
            yield Record(ids[start : start + size], arrays, {"frame": frame})


@contextmanager
def _naming(stamp: FileStamp) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise BadInputError(f"{stamp.path}: {error}") from None
