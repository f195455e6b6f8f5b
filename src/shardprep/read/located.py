"""What the indexes say of many samples at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import DamagedDataError
from shardprep.format.columns import narrowest
from shardprep.format.layout import inconsistent
from shardprep.format.shard_index import ShardIndex
from shardprep.interface.collator import blames_data
from shardprep.read.catalog import Locator
from shardprep.read.permutation import Positions

Lookup = Callable[[ShardIndex, Positions], NDArray[Any]]


class Group(NamedTuple):
    shard: int
    shard_index: ShardIndex
    rows: Positions
    """Which of the samples are in that shard."""


class Located:
    """Samples in any order. Each shard's index is asked once for all of its own."""

    def __init__(
        self, catalog: Locator, samples: Positions, index_of: Callable[[int], ShardIndex]
    ) -> None:
        self.catalog = catalog
        self.shards, self.within = catalog.locate(samples)
        # NumPy sorts 16 bits or fewer by radix, which is many times as fast.
        order = np.argsort(narrowest(self.shards), kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.shards[order])) + 1)
        shards = [self.shards.item(rows[0]) for rows in groups]
        self._indexes = {shard: index_of(shard) for shard in shards}
        self.groups = list(map(Group, shards, self._indexes.values(), groups))
        self._known: dict[tuple[str, str], NDArray[Any]] = {}

    def index_of(self, row: int) -> tuple[ShardIndex, int]:
        """A sample's shard, and its number there."""
        return self._indexes[self.shards.item(row)], self.within.item(row)

    def id_of(self, row: int) -> str:
        index, sample = self.index_of(row)
        return index.id_of(sample)

    def blame(self, row: int, fault: Exception) -> DamagedDataError:
        label = self.catalog.shard_file(self.shards.item(row)).label
        return inconsistent(label, self.id_of(row), fault)

    def ids(self, start: int, stop: int) -> list[str]:
        if self.groups[0].shard_index.numbered:
            return list(map(str, self._gather("rows", "", ShardIndex.rows_of)[start:stop].tolist()))
        return list(map(self.id_of, range(start, stop)))

    @blames_data
    def column(self, name: str) -> NDArray[Any]:
        return self._gather("column", name, lambda index, samples: index.column(name)[samples])

    def spans(self, member: str) -> NDArray[np.uint64]:
        """For each sample, what `ShardIndex.spans` says of a member of its record."""
        return self._gather(
            "spans", member, lambda index, samples: index.spans(member, index.records_of(samples))
        )

    def _gather(self, kind: str, name: str, look_up: Lookup) -> NDArray[Any]:
        if (kind, name) not in self._known:
            found = np.concatenate(
                [look_up(index, self.within[rows]) for _, index, rows in self.groups]
            )
            ordered = np.empty_like(found)
            ordered[np.concatenate([group.rows for group in self.groups])] = found
            self._known[kind, name] = ordered
        return self._known[kind, name]
