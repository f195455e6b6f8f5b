"""A dataset's manifest and indexes: where each sample lies, and which sample has an id."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardprep.format.manifest import read_manifest
from shardprep.format.shard_index import ShardIndex, encode_id
from shardprep.format.shard_table import ShardTable
from shardprep.read.permutation import Positions
from shardprep.storage import Folder

_KEPT_INDEXES = 1024


class Catalog:
    """It loads an index when first needed, and holds no open file."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.table = ShardTable(folder, self.manifest)
        self._start_caches()

    def _start_caches(self) -> None:
        # lru_cache is safe among threads without a lock, which a fork could leave held.
        self.index = functools.lru_cache(_KEPT_INDEXES)(functools.partial(_load_index, self.table))
        self._by_hash: tuple[NDArray[np.uint64], Positions] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder, "manifest": self.manifest, "table": self.table}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_caches()

    def locate(self, samples: Positions) -> tuple[Positions, Positions]:
        """The samples' shards, and their numbers in those."""
        shards = self.table.first_samples.searchsorted(samples, "right") - 1
        return shards, samples - self.table.first_samples[shards]

    def find(self, sample_id: str) -> int | None:
        """The sample with this id. The first call reads every index, and keeps 16 B a sample."""
        if self._by_hash is None:
            shards = self.table.with_samples()
            hashes = np.concatenate([self.table.index(number).id_hashes() for number in shards])
            order = np.argsort(hashes)
            self._by_hash = hashes[order], order
        hashes, order = self._by_hash
        wanted = np.uint64(xxh3_64_intdigest(encode_id(sample_id)))
        candidates = order[hashes.searchsorted(wanted) : hashes.searchsorted(wanted, "right")]
        for sample, shard, within in zip(candidates, *self.locate(candidates), strict=True):
            if self.index(int(shard)).id_of(int(within)) == sample_id:
                return int(sample)
        return None


def _load_index(table: ShardTable, number: int) -> ShardIndex:
    index = table.index(number)
    index.load_for_batches()
    return index
