"""The table of a dataset's shards. It lies apart from the manifest, which so stays small."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardprep.format.columns import ColumnFile, pack_columns
from shardprep.format.damage import damaged
from shardprep.format.layout import SHARD_TABLE
from shardprep.format.manifest import Manifest
from shardprep.format.shard_index import ShardIndex, ShardTotals
from shardprep.storage import Folder

_COLUMNS = (*ShardTotals._fields, "index_checksum")


def pack_shard_table(shards: Sequence[tuple[ShardTotals, int]]) -> bytes:
    """The table of shards with these totals and index checksums."""
    rows = np.array([(*totals, index_checksum) for totals, index_checksum in shards], np.uint64)
    return pack_columns({}, dict(zip(_COLUMNS, rows.T, strict=True)))


class ShardTable:
    """A row for each planned shard. One whose inputs gave no sample has an index but no tar."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder = folder
        self._file = ColumnFile(folder, SHARD_TABLE, int(manifest.fingerprint, 16))
        self._file.load(_COLUMNS)
        self.first_samples = _starts(self._file["samples"])
        self.first_rows = self.first_samples + _starts(self._file["rejected"])
        if self.first_samples[-1] != manifest.samples:
            raise damaged(folder.label("manifest.json"), "its count of samples is not the index's")

    def __len__(self) -> int:
        return len(self.first_samples) - 1

    def with_samples(self) -> list[int]:
        return list(map(int, np.flatnonzero(self._file["samples"])))

    def totals(self, number: int) -> ShardTotals:
        return ShardTotals(*(self._file[name].item(number) for name in ShardTotals._fields))

    def index(self, number: int) -> ShardIndex:
        checksum = self._file["index_checksum"].item(number)
        return ShardIndex(self._folder, number, checksum, self.first_rows.item(number))


def _starts(counts: NDArray[np.uint64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
