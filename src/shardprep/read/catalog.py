"""A dataset's manifest and indexes: where each sample lies, and which sample has an id."""

import functools
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardprep.errors import OptionError
from shardprep.format.ids import encode_id
from shardprep.format.manifest import read_manifest
from shardprep.format.shard_index import ShardIndex
from shardprep.format.shard_table import ShardTable
from shardprep.read.permutation import Positions
from shardprep.storage import Folder

_KEPT_INDEXES = 1024
_ROW_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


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

    def lengths(self) -> Positions:
        """Every sample's length, from one pass over the indexes."""
        shards = self.table.with_samples()
        if "length" not in self.index(shards[0]).column_names:
            raise OptionError(f"{self.folder.label()} has no lengths, so pass only batch_size.")
        columns = [self.table.index(number).column("length") for number in shards]
        return np.concatenate(columns).astype(np.int64)

    def find(self, sample_id: str) -> int | None:
        """The sample with this id."""
        return self._find_row(sample_id) if self.index(0).numbered else self._find_name(sample_id)

    def _find_row(self, sample_id: str) -> int | None:
        if not _ROW_NUMBER.fullmatch(sample_id) or int(sample_id) >= self.table.first_rows[-1]:
            return None
        shard = int(self.table.first_rows.searchsorted(int(sample_id), "right")) - 1
        within = self.index(shard).sample_at_row(int(sample_id))
        return None if within is None else self.table.first_samples.item(shard) + within

    def _find_name(self, sample_id: str) -> int | None:
        """The first call reads every index, and keeps 16 bytes a sample."""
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
