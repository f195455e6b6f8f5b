"""A patch of each folder, side by side."""

from collections.abc import Iterator

from shardprep.interface import EPOCH_KEY, Facts
from shardprep.interface.hashing import scramble
from shardprep.interface.preview import Panel, Picture, StoredSample, Text
from shardprep.recipes.patches.grid import draw_offsets
from shardprep.recipes.patches.recipe import Patches


def preview(recipe: Patches, facts: Facts, sample: StoredSample) -> Iterator[Panel]:
    block, slot, side = sample.members, sample.slot, recipe.side
    stored = {field: block[recipe.member_of(field)] for field in facts["fields"]}
    if recipe.whole_frames:
        yield from (Picture(field, planes.transpose(1, 2, 0)) for field, planes in stored.items())
        return
    top = left = 0
    if recipe.live_jitter:
        luck = scramble(block["salt"][[slot]], block[EPOCH_KEY])
        top, left = draw_offsets(block["offsets"][[slot]], luck, recipe.jitter)[0].tolist()
    cells = {field: planes[slot].transpose(1, 2, 0) for field, planes in stored.items()}
    for field, cell in cells.items():
        yield Picture(field, cell[top : top + side, left : left + side])
    y, x = (block["position"][slot] + (top, left)).tolist()
    if recipe.live_jitter:
        yield Picture("stored cell", cells["input"], frame=(top, left, side))
    yield Text("position in epoch 0" if recipe.live_jitter else "position", f"top {y}, left {x}")
