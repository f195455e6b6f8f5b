"""Getting samples' bytes out of shards, checked."""

import functools
import resource
from collections.abc import Callable, Iterable

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from shardprep.errors import MissingFileError
from shardprep.format.compression import decompress_payload
from shardprep.format.damage import damaged, missing
from shardprep.format.layout import shard_name
from shardprep.storage import Folder, OpenFile

_MOST_OPEN_SHARDS = 512

Request = tuple[int, int, int, int, memoryview]
"""A shard's number, a member's offset, checksum and packed size, and the memory that it fills."""


class OpenShards:
    """A bounded set of open shards. One that is dropped closes once no thread is reading it."""

    def __init__(self, folder: Folder, most: int | None) -> None:
        self._folder = folder
        self._most = most
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        kept = _MOST_OPEN_SHARDS if allowed < 0 else min(_MOST_OPEN_SHARDS, allowed // 4)
        self._open = functools.lru_cache(most or kept)(functools.partial(_open_shard, folder))

    def __reduce__(self) -> tuple[type["OpenShards"], tuple[Folder, int | None]]:
        return OpenShards, (self._folder, self._most)

    def close(self) -> None:
        self._open.cache_clear()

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
                count = self._open(shard).read_into(offset, stored)
            except MissingFileError as error:
                label = self._folder.label(shard_name(shard))
                raise missing(f"{label}, which holds {id_of(number)!r},") from error
            sound = count == len(stored) and checksum(stored) == expected
            if not sound or (packed and not decompress_payload(stored, out)):
                fault = "it ends too early" if count < len(stored) else "the checksum fails"
                label = self._folder.label(shard_name(shard))
                raise damaged(label, f"{fault} for sample {id_of(number)!r}")
            if then:
                then(number)


def _open_shard(folder: Folder, number: int) -> OpenFile:
    return folder.open(shard_name(number))
