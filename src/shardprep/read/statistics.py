"""What the indexes alone say of a dataset's samples."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.format.layout import damaged
from shardprep.format.shard_index import ShardIndex
from shardprep.format.shard_table import ShardTable
from shardprep.storage.parallel import map_requests

_MOST_SHARDS_READ = 128
_BINS = 10
_SHAPE = "shape."


def _sampled(table: ShardTable, name: str) -> list[NDArray[Any]]:
    """A column of each shard, or of some where there are many; nothing if there is no such one."""
    shards = table.with_samples()
    if name not in table.index(shards[0]).column_names:
        return []
    chosen = shards[:: -(-len(shards) // _MOST_SHARDS_READ)]
    return list(map_requests(table.folder, lambda n: _column(table.index(n), name), chosen))


def _column(index: ShardIndex, name: str) -> NDArray[Any]:
    return index.lengths() if name == "length" else index.column(name)


def count_values(table: ShardTable, name: str) -> dict[str, int]:
    """Count the values of an index column, commonest first. A pair is spelled as `3x4`."""
    found: Counter[str] = Counter()
    for column in _sampled(table, name):
        rows = column.reshape(len(column), -1).tolist() if column.size else []
        found.update("x".join(map(str, row)) for row in rows)
    return dict(found.most_common())


def length_histogram(table: ShardTable) -> dict[str, Any] | None:
    """Bin i counts lengths from `edges[i]` up to `edges[i + 1]`."""
    if not (columns := _sampled(table, "length")):
        return None
    shortest, longest = min(int(c.min()) for c in columns), max(int(c.max()) for c in columns)
    width = -(-(longest + 1 - shortest) // _BINS)
    edges = [*range(shortest, longest + 1, width), longest + 1]
    counts = np.sum([np.histogram(column.astype(np.int64), edges)[0] for column in columns], axis=0)
    return {"edges": edges, "counts": counts.tolist()}


def shaped_names(table: ShardTable) -> list[str]:
    columns = table.index(table.with_samples()[0]).column_names
    return [column.removeprefix(_SHAPE) for column in columns if column.startswith(_SHAPE)]


def shapes_of(table: ShardTable, name: str) -> Iterator[tuple[str, list[int]]]:
    """Each sample's id, and the shape of one of its fields."""
    for index in map(table.index, table.with_samples()):
        shapes = index.column(_SHAPE + name)
        if shapes.ndim != 2 or not shapes.size or shapes.dtype.kind not in "iu":
            raise damaged(index.label, f"its shapes of {name!r} are impossible")
        for sample, (axes, *sizes) in enumerate(shapes.tolist()):
            yield index.id_of(sample), sizes[:axes]
