"""From a source to aligned frames, and from those to blocks of patches."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.codecs.image import low_range_counts
from shardprep.codecs.image.probe import size_by_decoder, size_in_header
from shardprep.errors import BadInputError
from shardprep.fields.pixels import Levels, to_planes
from shardprep.interface import Encoder, Input, InputRun, Record, Survey, Tally
from shardprep.interface.buffers import BufferPool
from shardprep.interface.hashing import derive_key, scramble
from shardprep.isolation import Guarded
from shardprep.recipes.patches import grid
from shardprep.recipes.patches.grid import Indices
from shardprep.recipes.patches.options import PatchesOptions
from shardprep.sources.aligned import Alignment, aligned_rows
from shardprep.sources.detect import recognize
from shardprep.sources.model import ReadHead
from shardprep.sources.reading import OpenRow, RowEncoder
from shardprep.storage import redact

_BLOCK_BYTES = 150_000


def plan_frames(recipe: PatchesOptions, path: str, survey: Survey) -> Iterator[Input | InputRun]:
    """List an input for each frame, whose files are in the order of the fact `fields`."""
    flags = {
        field: "--extra" if field in recipe.extra else f"--{field}-folder"
        for field in recipe.folders
    }
    optional = ["mask", "target"] if recipe.whole_frames else ["mask"]
    alignment = Alignment(
        recipe.folders, flags, optional, "target", recipe.whole_frames, "--whole-frames"
    )
    with Guarded(size_by_decoder, survey) as decoder:

        def size(read: ReadHead) -> tuple[int, int]:
            image = read(None), recipe.max_pixels
            return size_in_header(*image) or decoder(f"a frame of {redact(path)}", *image)

        schema = recipe.schema()
        schema = dataclasses.replace(schema, files=dataclasses.replace(schema.files, measure=size))
        source = recognize(recipe.open_source(path, schema), survey)
        fields = survey.facts["fields"] = []
        for row in aligned_rows(source, alignment, fields, survey):
            yield row.planned(_weight(recipe, row.measure, len(row.blobs)))


def _weight(recipe: PatchesOptions, size: Any, fields: int) -> int:
    """Return the bytes that a frame would take if the mask kept everything."""
    if not isinstance(size, tuple):
        return 0  # It cannot be read, and the encoder will name the file.
    if recipe.whole_frames:
        return int(3 * fields * size[0] * size[1])
    rows, columns = (len(grid.cell_starts(side, recipe.patch_size, recipe.jitter)) for side in size)
    return 3 * fields * rows * columns * recipe.stored_side**2 * recipe.draws


def frame_encoder(recipe: PatchesOptions, path: str, fields: list[str]) -> Encoder:
    media = tuple(recipe.folders[field] for field in fields)
    source = recipe.open_source(path, dataclasses.replace(recipe.schema(), media=media))
    return RowEncoder(source, _FrameCutter(recipe, fields))


class _Cut(NamedTuple):
    """One draw's cells that the mask keeps."""

    cells: Indices
    """Their rows and columns in the grid."""
    arrays: dict[str, NDArray[Any]]
    """Their `position`, and with live jitter what the reader draws from."""
    tested: int


class _FrameCutter:
    def __init__(self, recipe: PatchesOptions, fields: list[str]) -> None:
        self._recipe = recipe
        self._pool = BufferPool()
        # A reader for each field, as a reader's pixels last until its next frame.
        self._readers = {field: recipe.image_reader() for field in fields}
        if "mask" in fields and recipe.background is not None:
            # On white, the transparent part of a mask would be kept.
            self._readers["mask"] = dataclasses.replace(recipe, background="black").image_reader()

    def __call__(self, row: OpenRow) -> Iterator[Record | Tally]:
        recipe, (frames, low_ranges) = self._recipe, self._decode(row)
        yield from (Tally(low_range_counts(each)) for each in low_ranges.values() if each)
        planes = {
            recipe.member_of(field): to_planes(pixels, self._pool)
            for field, pixels in frames.items()
        }
        if recipe.whole_frames:
            yield Record([row.id], planes, {"frame": row.id})
            return
        if recipe.padding:
            margins = [(0, 0), *[(recipe.padding, recipe.padding)] * 2]
            planes = {name: np.pad(each, margins) for name, each in planes.items()}
        tested = kept = 0
        for draw in range(recipe.draws):
            cut = self._choose(frames, derive_key(recipe.seed, draw, row.id))
            tested, kept = tested + cut.tested, kept + len(cut.cells)
            yield from self._blocks(row.id, draw, cut, planes)
        if "mask" in frames:
            yield Tally({"patches_tested": tested, "patches_kept": kept})
        if not kept:
            raise BadInputError(self._why_none_kept(tested, frames["mask"], low_ranges["mask"]))

    def _why_none_kept(self, tested: int, mask: Levels, low_range: int) -> str:
        threshold, top = self._recipe.threshold, int(mask.max())
        if low_range:
            values, flags = "are tiny for 16 bits", "--no-scale-16bit --threshold 0"
        elif 0 < top <= 255 * threshold:
            values, flags = f"go only from {mask.min()} to {top} of 255", "--threshold 0"
        else:
            return f"its mask keeps none of its {tested:,} patches at --threshold {threshold}"
        return (
            f"its mask's values {values}, as labels do, so it is nearly black; save it with "
            f"white for what to keep, or pass {flags} to keep every patch that holds a label"
        )

    def _decode(self, row: OpenRow) -> tuple[dict[str, Levels], dict[str, int]]:
        """Return each field's pixels, and its `low_range`."""
        frames: dict[str, Levels] = {}
        low_ranges = {}
        paths = [blob.stamp.path for blob in row.blobs]
        for number, (field, reader) in enumerate(self._readers.items()):
            try:
                image = reader.open(row.read(number))
                frames[field], low_ranges[field] = image.pixels(), image.low_range
            except BadInputError as error:
                raise BadInputError(f"{paths[number]}: {error}") from None
        sizes = [f"{pixels.shape[1]}x{pixels.shape[0]}" for pixels in frames.values()]
        if len(set(sizes)) > 1:
            each = (f"{path} is {size}" for path, size in zip(paths, sizes, strict=True))
            raise BadInputError(f"the sizes disagree: {', '.join(each)}")
        needed = self._recipe.patch_size + 2 * self._recipe.jitter
        if not self._recipe.whole_frames and min(frames["input"].shape[:2]) < needed:
            raise BadInputError(
                f"it is {sizes[0]}, and a patch with its jitter needs {needed} a side"
            )
        return frames, low_ranges

    def _choose(self, frames: dict[str, Levels], key: int) -> _Cut:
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
        return _Cut(cells, arrays, keep.size)

    def _passes(self, frames: dict[str, Levels], tops: Indices, lefts: Indices) -> Any:
        if "mask" not in frames:
            return np.ones((len(tops), len(lefts)), bool)
        return grid.passes(
            frames["mask"], tops, lefts, self._recipe.patch_size, self._recipe.threshold
        )

    def _blocks(
        self, frame: str, draw: int, cut: _Cut, planes: dict[str, Levels]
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
