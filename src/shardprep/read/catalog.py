"""A dataset's manifest and indexes: where each sample lies, and which sample has an id."""

import copy
import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from shardprep.errors import DamagedDataError, DatasetError, OptionError
from shardprep.format.layout import damaged, missing, shard_name
from shardprep.format.manifest import read_manifest
from shardprep.format.members import encode_id
from shardprep.format.shard_index import ShardIndex
from shardprep.format.shard_table import ShardTable
from shardprep.read.permutation import Positions
from shardprep.read.prefetch import prefetched
from shardprep.read.shard_file import ShardFile
from shardprep.storage import DiskCache, Folder

_KEPT_INDEXES = 1024
_INDEXES_IN_FLIGHT = 16
_LARGEST_UNCHECKED_MEMBER = 4 << 20  # Asking for the size of a tar can cost a request.
_ROW_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


class Locator(Protocol):
    """What reading needs of a catalog, or of several that are joined."""

    remote: bool

    def locate(self, samples: Positions) -> tuple[Positions, Positions]: ...

    def index(self, shard: int, /) -> ShardIndex: ...

    def shard_file(self, shard: int) -> ShardFile: ...


class Catalog:
    """It loads an index when first needed, and holds no open file."""

    def __init__(self, folder: Folder, cache: DiskCache | None = None) -> None:
        self.folder = folder
        self.remote = folder.remote
        self._cache = cache if folder.remote else None
        self.manifest = read_manifest(folder)
        self.table = ShardTable(folder, self.manifest)
        self._start_caches()

    def _start_caches(self) -> None:
        # lru_cache is safe among threads without a lock, which a fork could leave held.
        self._kept = functools.lru_cache(_KEPT_INDEXES)(functools.partial(_load_index, self.table))
        self._by_hash: tuple[NDArray[np.uint64], Positions] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": None, "_by_hash": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_caches()

    def as_of(self, fingerprint: str) -> "Catalog | None":
        """The catalog of an earlier edition."""
        if (found := self.table.as_of(self.manifest, fingerprint)) is None:
            return None
        earlier = copy.copy(self)
        earlier.table, earlier.manifest = found
        return earlier

    def refuse_if_replaced(self) -> None:
        """After a failed read, raise if the folder holds another dataset, which is no damage."""
        with suppress(DamagedDataError):
            if not self._is_still_there():
                raise DatasetError(
                    f"the dataset at {self.folder.label()} was replaced or removed after it was "
                    "opened.\nOnce the job that overwrites it has finished, open it again."
                ) from None

    def _is_still_there(self) -> bool:
        try:
            manifest = read_manifest(self.folder)
        except DamagedDataError:
            raise
        except DatasetError:  # An overwrite removes the manifest first, and writes it last.
            return False
        own = self.manifest.fingerprint
        return manifest.fingerprint == own or own in dict(ShardTable(self.folder, manifest).earlier)

    @contextmanager
    def noticing_replacement(self) -> Iterator[None]:
        try:
            yield
        except DatasetError:
            self.refuse_if_replaced()
            raise

    def index(self, shard: int, /) -> ShardIndex:
        return self._kept(shard)

    def shard_file(self, shard: int) -> ShardFile:
        totals = self.table.totals(shard)
        return ShardFile(self.folder, shard_name(shard), totals.bytes, totals.checksum, self._cache)

    def locate(self, samples: Positions) -> tuple[Positions, Positions]:
        """The samples' shards, and their numbers in those."""
        shards = self.table.first_samples.searchsorted(samples, "right") - 1
        return shards, samples - self.table.first_samples[shards]

    def lengths(self) -> Positions:
        """Every sample's length, from one pass over the indexes."""
        with self.noticing_replacement():
            if "length" not in self.index(self.table.with_samples()[0]).column_names:
                raise OptionError(f"{self.folder.label()} has no lengths, so pass only batch_size.")
            return np.concatenate(self._from_every_index(ShardIndex.lengths)).astype(np.int64)

    def _from_every_index(self, take: Callable[[ShardIndex], NDArray[Any]]) -> list[NDArray[Any]]:
        threads = _INDEXES_IN_FLIGHT if self.remote else 1
        shards = iter(self.table.with_samples())
        return list(prefetched(lambda n: take(self.table.index(n)), shards, threads, 2 * threads))

    def find(self, sample_id: str) -> int | None:
        """The sample with this id."""
        with self.noticing_replacement():
            return (self._find_row if self.index(0).numbered else self._find_name)(sample_id)

    def _find_row(self, sample_id: str) -> int | None:
        if not _ROW_NUMBER.fullmatch(sample_id) or int(sample_id) >= self.table.first_rows[-1]:
            return None
        shard = int(self.table.first_rows.searchsorted(int(sample_id), "right")) - 1
        within = self.index(shard).sample_at_row(int(sample_id))
        return None if within is None else self.table.first_samples.item(shard) + within

    def _find_name(self, sample_id: str) -> int | None:
        """The first call reads every index, and keeps 16 bytes a sample."""
        if self._by_hash is None:
            hashes = np.concatenate(self._from_every_index(ShardIndex.id_hashes))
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
    in_memory, in_the_tar = index.load_for_batches()
    if max(in_memory, in_the_tar) > _LARGEST_UNCHECKED_MEMBER:
        name = shard_name(number)
        if (size := table.folder.size(name)) is None:
            raise missing(table.folder.label(name))
        if size < in_the_tar:
            raise damaged(table.folder.label(name), "it ends too early for its largest member")
    return index
