"""Getting samples' bytes out of shards, checked."""

import functools
import json
import resource
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as checksum

from shardprep.errors import MissingFileError
from shardprep.format.damage import damaged, missing
from shardprep.format.layout import shard_name
from shardprep.format.members import FIELDS, bytes_of
from shardprep.format.shard_index import Place, ShardIndex
from shardprep.interface import Members
from shardprep.read.catalog import Catalog
from shardprep.read.permutation import Positions
from shardprep.storage import Folder, OpenFile

_MOST_OPEN_SHARDS = 512


class OpenShards:
    """A bounded set of open shards. One that is dropped closes once no thread is reading it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        kept = _MOST_OPEN_SHARDS if allowed < 0 else min(_MOST_OPEN_SHARDS, allowed // 4)
        self._open = functools.lru_cache(kept)(functools.partial(_open_shard, folder))

    def __reduce__(self) -> tuple[type["OpenShards"], tuple[Folder]]:
        return OpenShards, (self._folder,)

    def close(self) -> None:
        self._open.cache_clear()

    def read_into(self, index: ShardIndex, sample: int, place: Place, out: memoryview) -> None:
        """Fill `out` with the member at `place`, which belongs to the shard's `sample`."""
        if len(out) != place.size:
            fault = f"its index gives {place.size} bytes, not {len(out)}, for"
        else:
            try:
                count = self._open(index.number).read_into(place.offset, out)
            except MissingFileError as error:
                label = self._folder.label(shard_name(index.number))
                raise missing(f"{label}, which holds {index.id_of(sample)!r},") from error
            if count == place.size and checksum(out) == place.checksum:
                return
            fault = "it ends too early for" if count < place.size else "the checksum fails for"
        label = self._folder.label(shard_name(index.number))
        raise damaged(label, f"{fault} sample {index.id_of(sample)!r}")


def _open_shard(folder: Folder, number: int) -> OpenFile:
    return folder.open(shard_name(number))


class Selection:
    """Some samples of a dataset, as a collator's `StoredSamples`."""

    def __init__(self, catalog: Catalog, shards: OpenShards, samples: Positions) -> None:
        self._shards = shards
        self._located = catalog.locate(samples)

    def __len__(self) -> int:
        return len(self._located)

    def ids(self) -> list[str]:
        return [index.id_of(sample) for index, sample in self._located]

    def column(self, name: str) -> NDArray[Any]:
        rows = np.array([index.column(name)[sample] for index, sample in self._located])
        # The index stores the narrowest type, in which arithmetic would overflow.
        return rows.astype(np.int64) if rows.dtype.kind in "iu" else rows

    def read_into(self, row: int, name: str, out: NDArray[Any]) -> None:
        index, sample = self._located[row]
        place = index.place(name, index.record_of(sample)[0])
        self._shards.read_into(index, sample, place, bytes_of(out))

    def fields(self, row: int) -> dict[str, Any]:
        return dict(json.loads(self._array(row, FIELDS).tobytes()))

    def record(self, row: int) -> tuple[Members, int]:
        index, sample = self._located[row]
        arrays = {name: self._array(row, name) for name in index.members if name != FIELDS}
        return {**arrays, FIELDS: self.fields(row)}, index.record_of(sample)[1]

    def _array(self, row: int, name: str) -> NDArray[Any]:
        index, sample = self._located[row]
        place = index.place(name, index.record_of(sample)[0])
        array = np.empty(place.shape, place.dtype)
        self._shards.read_into(index, sample, place, bytes_of(array))
        return array
