"""Getting samples' bytes out of shards, checked."""

import resource
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as checksum

from shardprep.errors import MissingFileError
from shardprep.format.compression import decompress_payload
from shardprep.format.layout import damaged, missing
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


class _KeptFiles:
    """One reader's open shards. Readers with no limit of their own share the process's budget.

    There is no lock, which a fork could leave held: each step on the OrderedDict is atomic.
    """

    _shared: ClassVar[OrderedDict[tuple[object, int], OpenFile]] = OrderedDict()
    _still_open: ClassVar[weakref.WeakSet[OpenFile]] = weakref.WeakSet()

    def __init__(self, catalog: Locator, most: int | None) -> None:
        self._catalog = catalog
        self._files = OrderedDict() if most else self._shared
        self._owner = object()
        self._opened: set[int] = set()
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        allowed = sys.maxsize if allowed < 0 else allowed
        self._most = most or min(_MOST_OPEN_SHARDS, allowed // 4)
        self._most_still_open = sys.maxsize if most else allowed // 2

    def open(self, number: int) -> OpenFile:
        key = self._owner, number
        try:
            self._files.move_to_end(key)
            return self._files[key]
        except KeyError:
            pass
        file = self._catalog.shard_file(number).open()
        if file.descriptor is not None:
            self._still_open.add(file)
            self._opened.add(number)
            file = self._files.setdefault(key, file)
            with suppress(KeyError):  # Another thread may have emptied it.
                while len(self._files) > self._most:
                    self._files.popitem(last=False)
        return file

    def open_together(self, numbers: Collection[int]) -> dict[int, OpenFile] | None:
        """None if there is no room. A file that a thread holds stays open when it is dropped."""
        if len(numbers) > self._most:
            return None
        files = {}
        for number in numbers:
            files[number] = self.open(number)
            if len(self._still_open) > self._most_still_open:
                return None
        return files

    def close(self) -> None:
        for number in self._opened.copy():
            self._files.pop((self._owner, number), None)

    __del__ = close


class OpenShards(ShardReader):
    """A bounded set of open shards. One that is dropped closes once no thread is reading it."""

    def __init__(self, catalog: Locator, most: int | None) -> None:
        self._most = most
        self._kept = _KeptFiles(catalog, most)
        super().__init__(catalog, self._kept.open)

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
        if not direct.is_available() or self.catalog.remote or spans[:, 3].any():
            return False
        numbers = shards.tolist()
        try:
            files = self._kept.open_together(dict.fromkeys(numbers))
        except MissingFileError:
            return False
        if files is None:
            return False
        descriptors = np.array([files[number].descriptor for number in numbers])
        return direct.read_members(descriptors, spans, bounds, batch, conversion)

    def close(self) -> None:
        self._kept.close()
