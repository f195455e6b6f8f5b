"""Fetching the blocks that hold many samples, joined into one block."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.format.members import FIELDS, bytes_of
from shardprep.format.shard_index import ShardIndex
from shardprep.interface import Members
from shardprep.interface.buffers import BufferPool
from shardprep.read.fetch import OpenShards
from shardprep.read.located import Located
from shardprep.read.permutation import Positions

Block = tuple[ShardIndex, int, int]
"""Its shard, its number there, and its first sample."""


def load_blocks(
    shards: OpenShards, located: Located, pool: BufferPool
) -> tuple[Members, Positions]:
    """The joined arrays, and each sample's slot in them."""
    blocks: list[Block] = []
    slots = np.empty(len(located.within), np.int64)
    joined = 0
    for index, rows in located.groups:
        firsts, within = index.first_samples(), located.within[rows]
        records = firsts.searchsorted(within, "right") - 1
        needed = np.flatnonzero(np.bincount(records))
        sizes = firsts[needed + 1] - firsts[needed]
        shifts = np.empty(len(firsts), np.int64)
        shifts[needed] = joined + np.cumsum(sizes) - sizes - firsts[needed]
        slots[rows] = within + shifts[records]
        joined += int(sizes.sum())
        blocks += ((index, record, firsts.item(record)) for record in needed.tolist())
    names = (name for name in blocks[0][0].members if name != FIELDS)
    return {name: _join(shards, blocks, name, pool) for name in names}, slots


def _join(shards: OpenShards, blocks: list[Block], name: str, pool: BufferPool) -> NDArray[Any]:
    places = [index.place(name, record) for index, record, _ in blocks]
    length = sum(place.shape[0] for place in places)
    array = pool.empty((length, *places[0].shape[1:]), places[0].dtype)
    memory, start, requests = bytes_of(array), 0, []
    for (index, _, _), (offset, size, checksum, packed, _, _) in zip(blocks, places, strict=True):
        requests.append((index.number, offset, checksum, packed, memory[start : start + size]))
        start += size
    shards.read(requests, lambda number: blocks[number][0].id_of(blocks[number][2]))
    return array
