"""Getting samples' bytes out of shards, checked."""

import functools
import resource
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as checksum

from shardprep.errors import MissingFileError
from shardprep.format.compression import decompress_payload
from shardprep.format.damage import damaged, missing
from shardprep.interface import Conversion
from shardprep.read import direct
from shardprep.read.catalog import Locator
from shardprep.storage import OpenFile

_MOST_OPEN_SHARDS = 512
_FRESH_TRIES = 2

Request = tuple[int, int, int, int, memoryview]
"""A shard's number, a member's offset, checksum and packed size, and the memory that it fills."""


class ShardReader:
    def __init__(self, catalog: Locator, open_shard: Callable[[int], OpenFile]) -> None:
        self.catalog = catalog
        self.open = open_shard

    def read(
        self,
        requests: Iterable[Request],
        id_of: Callable[[int], str],
        then: Callable[[int], object] | None = None,
    ) -> None:
        """Serve each request, and give `then` its number. `id_of` names its sample in errors."""
        # Each read empties the processor's cache, so this loop is kept as short as it can be.
        for number, (shard, offset, expected, packed, out) in enumerate(requests):
            stored = np.empty(packed, np.uint8).data if packed else out
            try:
                count = self.open(shard).read_into(offset, stored)
                fault = None
                if count < len(stored) or checksum(stored) != expected:
                    fault = self._try_again(shard, offset, stored, expected, count)
            except MissingFileError as error:
                label = self.catalog.shard_file(shard).label
                raise missing(f"{label}, which holds {id_of(number)!r},") from error
            if fault or (packed and not decompress_payload(stored, out)):
                label = self.catalog.shard_file(shard).label
                raise damaged(label, f"{fault or 'zstd fails'} for sample {id_of(number)!r}")
            if then:
                then(number)

    def read_directly(
        self,
        shards: NDArray[np.int64],
        spans: NDArray[np.uint64],
        bounds: NDArray[Any],
        batch: memoryview,
        conversion: Conversion | None = None,
    ) -> bool:
        """Try the fast way for these members. Whatever stops it, `read` will meet and explain."""
        return False

    def _try_again(
        self, shard: int, offset: int, stored: memoryview, expected: int, count: int
    ) -> str | None:
        """What is wrong with a member, unless it only came to harm on its way here."""
        file = self.catalog.shard_file(shard)
        for _ in range(_FRESH_TRIES if file.folder.remote else 0):
            count = file.read_afresh(offset, stored)
            if count == len(stored) and checksum(stored) == expected:
                return None
        return "it ends too early" if count < len(stored) else "the checksum fails"


class OpenShards(ShardReader):
    """A bounded set of open shards. One that is dropped closes once no thread is reading it."""

    def __init__(self, catalog: Locator, most: int | None) -> None:
        self._most = most
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        kept = _MOST_OPEN_SHARDS if allowed < 0 else min(_MOST_OPEN_SHARDS, allowed // 4)
        self._kept = functools.lru_cache(most or kept)(functools.partial(_open_shard, catalog))
        self._most_at_once = most or kept
        super().__init__(catalog, self._kept)

    def __reduce__(self) -> tuple[type["OpenShards"], tuple[Locator, int | None]]:
        return OpenShards, (self.catalog, self._most)

    def read_directly(
        self,
        shards: NDArray[np.int64],
        spans: NDArray[np.uint64],
        bounds: NDArray[Any],
        batch: memoryview,
        conversion: Conversion | None = None,
    ) -> bool:
        numbers = shards.tolist()
        files: dict[int, Any] = dict.fromkeys(numbers)
        possible = direct.is_available() and not self.catalog.remote and not spans[:, 3].any()
        if not possible or len(files) > self._most_at_once:
            return False
        try:
            files = {number: self.open(number) for number in files}
        except MissingFileError:
            return False
        descriptors = np.array([files[number].descriptor for number in numbers])
        return direct.read_members(descriptors, spans, bounds, batch, conversion)

    def close(self) -> None:
        self._kept.cache_clear()


def _open_shard(catalog: Locator, number: int) -> OpenFile:
    return catalog.shard_file(number).open()
