"""What the indexes alone say of a dataset's samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardprep.format.shard_table import ShardTable

_MOST_SHARDS_READ = 128
_BINS = 10
_SHAPE = "shape."


def length_histogram(table: ShardTable) -> dict[str, Any] | None:
    """Bin i counts lengths from `edges[i]` up to `edges[i + 1]`. A large dataset is sampled."""
    shards = table.with_samples()
    indexes = list(map(table.index, shards[:: -(-len(shards) // _MOST_SHARDS_READ)]))
    if "length" not in indexes[0].column_names:
        return None
    columns = [index.column("length") for index in indexes]
    shortest, longest = min(int(c.min()) for c in columns), max(int(c.max()) for c in columns)
    width = -(-(longest + 1 - shortest) // _BINS)
    edges = [*range(shortest, longest + 1, width), longest + 1]
    counts = np.sum([np.histogram(column, edges)[0] for column in columns], axis=0)
    return {"edges": edges, "counts": counts.tolist()}


def shaped_names(table: ShardTable) -> list[str]:
    columns = table.index(table.with_samples()[0]).column_names
    return [column.removeprefix(_SHAPE) for column in columns if column.startswith(_SHAPE)]


def shapes_of(table: ShardTable, name: str) -> Iterator[tuple[str, list[int]]]:
    """Each sample's id, and the shape of one of its fields."""
    for index in map(table.index, table.with_samples()):
        for sample, (axes, *sizes) in enumerate(index.column(_SHAPE + name).tolist()):
            yield index.id_of(sample), sizes[:axes]
