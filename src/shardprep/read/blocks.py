"""Fetching the blocks that hold many samples, joined into one block."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.format.members import FIELDS, bytes_of
from shardprep.format.shard_index import ShardIndex
from shardprep.interface import Members
from shardprep.interface.buffers import BufferPool
from shardprep.interface.collator import blames_data, require
from shardprep.read.fetch import ShardReader
from shardprep.read.located import Located
from shardprep.read.permutation import Positions

Blocks = list[tuple[int, ShardIndex, Positions]]
"""Shards, each with its index and the numbers of some of its blocks."""


@blames_data
def load_blocks(
    shards: ShardReader, located: Located, pool: BufferPool
) -> tuple[Members, Positions]:
    """The joined arrays, and each sample's slot in them."""
    blocks: Blocks = []
    slots = np.empty(len(located.within), np.int64)
    joined = 0
    for shard, index, rows in located.groups:
        firsts, within = index.first_samples(), located.within[rows]
        records = index.records_of(within)
        needed = np.flatnonzero(np.bincount(records))
        sizes = firsts[needed + 1] - firsts[needed]
        shifts = np.empty(len(firsts), np.int64)
        shifts[needed] = joined + np.cumsum(sizes) - sizes - firsts[needed]
        slots[rows] = within + shifts[records]
        joined += int(sizes.sum())
        blocks.append((shard, index, needed))
    names = (name for name in blocks[0][1].members if name != FIELDS)
    return {name: _join(shards, blocks, name, pool) for name in names}, slots


def _join(shards: ShardReader, blocks: Blocks, name: str, pool: BufferPool) -> NDArray[Any]:
    spans = np.concatenate([index.spans(name, needed) for _, index, needed in blocks])
    like = blocks[0][1].place(name, 0)
    row_bytes = float(math.prod(like.shape[1:]) * like.dtype.itemsize)
    require((spans[:, 4] * row_bytes == spans[:, 1]).all(), f"the blocks of {name} do not join")
    array = pool.empty((int(spans[:, 4].sum()), *like.shape[1:]), like.dtype)
    memory, bounds = bytes_of(array), np.cumsum(np.insert(spans[:, 1], 0, 0))
    numbers = np.repeat([shard for shard, _, _ in blocks], [len(needed) for *_, needed in blocks])
    if shards.read_directly(numbers, spans, bounds, memory):
        return array
    owners = [
        (shard, index, index.first_sample_of(block))
        for shard, index, needed in blocks
        for block in needed.tolist()
    ]
    ends = bounds[1:].tolist()
    requests = [
        (shard, offset, checksum, packed, memory[end - size : end])
        for (shard, _, _), (offset, size, checksum, packed, _), end in zip(
            owners, spans.tolist(), ends, strict=True
        )
    ]
    shards.read(requests, lambda number: ShardIndex.id_of(*owners[number][1:]))
    return array
