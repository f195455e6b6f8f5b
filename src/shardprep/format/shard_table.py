"""The table of a dataset's shards. It lies apart from the manifest, which so stays small."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardprep.format.columns import ColumnFile, pack_columns
from shardprep.format.damage import damaged
from shardprep.format.layout import table_name
from shardprep.format.manifest import Manifest
from shardprep.format.shard_index import ShardIndex, ShardTotals
from shardprep.storage import Folder

_COLUMNS = (*ShardTotals._fields, "index_checksum", "lines")


class ShardRow(NamedTuple):
    totals: ShardTotals
    index_checksum: int
    lines: int


def pack_shard_table(shards: Sequence[ShardRow], earlier: Sequence[tuple[str, int]]) -> bytes:
    rows = np.array([(*row.totals, *row[1:]) for row in shards], np.uint64)
    return pack_columns({"earlier": earlier}, dict(zip(_COLUMNS, rows.T, strict=True)))


class ShardTable:
    """A row for each planned shard. One whose inputs gave no sample has an index but no tar."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder = folder
        file = ColumnFile(folder, table_name(manifest.appends), int(manifest.fingerprint, 16))
        file.load(_COLUMNS)
        self._use({name: file[name] for name in _COLUMNS})
        self.earlier: list[tuple[str, int]] = list(map(tuple, file.header["earlier"]))
        """The fingerprint of each earlier edition, and how many of the shards it had."""
        if self.first_samples[-1] != manifest.samples:
            raise damaged(folder.label("manifest.json"), "its count of samples is not the index's")

    def _use(self, columns: dict[str, NDArray[np.uint64]]) -> None:
        self._columns = columns
        self.first_samples = _starts(columns["samples"])
        self.first_rows = self.first_samples + _starts(columns["rejected"])

    def as_of(self, manifest: Manifest, fingerprint: str) -> tuple["ShardTable", Manifest] | None:
        """The table and totals of the earlier edition with this fingerprint, if there was one."""
        if (shards := dict(self.earlier).get(fingerprint)) is None:
            return None
        table = copy.copy(self)
        table._use({name: column[:shards] for name, column in self._columns.items()})
        totals: dict[str, Any] = {
            name: int(table._columns[name].sum())
            for name in ("samples", "records", "rejected", "bytes")
        }
        totals.update(shards=len(table.with_samples()), fingerprint=fingerprint)
        return table, dataclasses.replace(manifest, **totals)

    def __len__(self) -> int:
        return len(self.first_samples) - 1

    def with_samples(self) -> list[int]:
        return list(map(int, np.flatnonzero(self._columns["samples"])))

    def totals(self, number: int) -> ShardTotals:
        return ShardTotals(*(self._columns[name].item(number) for name in ShardTotals._fields))

    def row(self, number: int) -> ShardRow:
        rest = (self._columns[name].item(number) for name in ShardRow._fields[1:])
        return ShardRow(self.totals(number), *rest)

    def index(self, number: int) -> ShardIndex:
        checksum = self._columns["index_checksum"].item(number)
        return ShardIndex(self.folder, number, checksum, self.first_rows.item(number))


def _starts(counts: NDArray[np.uint64]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
