"""Several catalogs as one, their samples and shards numbered end to end."""

import numpy as np

from shardprep.format.shard_index import ShardIndex
from shardprep.read.catalog import Catalog
from shardprep.read.permutation import Positions
from shardprep.read.shard_file import ShardFile


class JoinedCatalog:
    def __init__(self, catalogs: list[Catalog]) -> None:
        self._catalogs = catalogs
        self.remote = any(catalog.remote for catalog in catalogs)
        self.first_samples = np.cumsum([0, *(catalog.manifest.samples for catalog in catalogs)])
        self._first_shards = np.cumsum([0, *(len(catalog.table) for catalog in catalogs)])
        self._shard_starts = np.concatenate(
            [
                first + catalog.table.first_samples[:-1]
                for first, catalog in zip(self.first_samples, catalogs, strict=False)
            ]
        )

    def locate(self, samples: Positions) -> tuple[Positions, Positions]:
        shards = self._shard_starts.searchsorted(samples, "right") - 1
        return shards, samples - self._shard_starts[shards]

    def sources_of(self, shards: Positions) -> Positions:
        return self._first_shards.searchsorted(shards, "right") - 1

    def index(self, shard: int, /) -> ShardIndex:
        catalog, number = self._owner(shard)
        return catalog.index(number)

    def shard_file(self, shard: int) -> ShardFile:
        catalog, number = self._owner(shard)
        return catalog.shard_file(number)

    def _owner(self, shard: int) -> tuple[Catalog, int]:
        source = int(self._first_shards.searchsorted(shard, "right")) - 1
        return self._catalogs[source], shard - self._first_shards.item(source)
