"""A bounded cache of remote bytes on a local disk."""

import errno
import itertools
import math
import os
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shardprep.errors import OptionError
from shardprep.storage.chunks import CHUNK, KEY, ChunkFiles
from shardprep.storage.options import is_number

SUBFOLDER = "shardprep-chunks"
REST = 60.0  # Seconds without writing, after the disk has refused a write.
_WAIT_FOR_TWIN = 2.0  # Seconds, after which a chunk that another thread fetches is fetched again.

Fetch = Callable[[int, int], bytes]

# The chunks that threads are fetching, so that neighbouring reads download each only once.
_fetching: dict[tuple[str, str, int], threading.Event] = {}
os.register_at_fork(after_in_child=_fetching.clear)


@dataclass
class _Read:
    key: str
    size: int
    start: int
    out: memoryview  # Cut off where a fetch falls short.
    fetch: Fetch

    def overlap(self, first: int, last: int) -> tuple[int, memoryview]:
        """Where the wanted bytes in these chunks begin in the file, and their place in `out`."""
        begin = max(first * CHUNK, self.start)
        return begin, self.out[begin - self.start : (last + 1) * CHUNK - self.start]


class DiskCache:
    """Chunks of immutable files, shared by threads and processes and kept within `limit_bytes`."""

    def __init__(self, path: str | os.PathLike[str], limit_bytes: int) -> None:
        if not is_number(limit_bytes) or not 0 < limit_bytes < math.inf:
            raise OptionError(f"the cache's limit must be above 0 bytes, not {limit_bytes!r}.")
        self.path = os.path.abspath(os.path.expanduser(path))
        self.limit_bytes = int(limit_bytes)
        self._files = ChunkFiles(os.path.join(self.path, SUBFOLDER), self.limit_bytes)
        self._resting_until = -math.inf
        self._refusals = itertools.count()
        self._unremovable: set[tuple[str, int]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.limit_bytes)

    def read(self, key: str, size: int, start: int, stop: int, fetch: Fetch) -> bytes | memoryview:
        """Bytes `start` to `stop` of the file of `size` bytes whose checksum is `key`.

        `fetch(start, stop)` gets what is missing. If it falls short, so does the result.
        """
        numbers = _chunks(key, start, stop := min(stop, size))
        if not numbers:
            return b""
        read = _Read(key, size, start, memoryview(bytearray(stop - start)), fetch)
        if missing := [number for number in numbers if not self._load(read, number)]:
            self._fetch_once(read, missing)
        self._files.touch(key)
        return read.out

    def forget(self, key: str, start: int, stop: int) -> None:
        """Drop the chunks that hold these bytes, so that the next read fetches them."""
        for number in _chunks(key, start, stop):
            try:
                self._files.remove(key, number)
            except OSError:
                self._unremovable.add((key, number))

    def _load(self, read: _Read, number: int) -> bool:
        begin, out = read.overlap(number, number)
        length = min(CHUNK, read.size - number * CHUNK)
        return (read.key, number) not in self._unremovable and self._files.read_into(
            read.key, number, length, begin - number * CHUNK, out
        )

    def _fetch_once(self, read: _Read, missing: list[int]) -> None:
        if not self._stores(read):
            self._fetch(read, missing)
            return
        done = threading.Event()
        owners = {n: _fetching.setdefault((self.path, read.key, n), done) for n in missing}
        mine = [number for number in missing if owners[number] is done]
        try:
            self._fetch(read, mine)
        finally:
            for number in mine:
                _fetching.pop((self.path, read.key, number), None)
            done.set()
        deadline = time.monotonic() + _WAIT_FOR_TWIN
        for owner in owners.values():
            owner.wait(max(deadline - time.monotonic(), 0))
        self._fetch(read, [number for number in missing if owners[number] is not done])

    def _fetch(self, read: _Read, numbers: list[int]) -> None:
        """Get those that are still missing, with one call for each run of neighbours."""
        missing = [number for number in numbers if not self._load(read, number)]
        for _, pairs in itertools.groupby(enumerate(missing), lambda pair: pair[1] - pair[0]):
            run = [number for _, number in pairs]
            begin, out = read.overlap(run[0], run[-1])
            if not out:
                return
            start, stop = begin, begin + len(out)
            if stores := self._stores(read):
                start, stop = run[0] * CHUNK, min((run[-1] + 1) * CHUNK, read.size)
            data = memoryview(read.fetch(start, stop))
            wanted = data[begin - start :][: len(out)]
            out[: len(wanted)] = wanted
            if len(wanted) < len(out):
                read.out = read.out[: begin - read.start + len(wanted)]
            elif stores and len(data) == stop - start:
                self._store(read.key, {n: data[n * CHUNK - start :][:CHUNK] for n in run})

    def _stores(self, read: _Read) -> bool:
        return time.monotonic() >= self._resting_until and self._files.fits(min(CHUNK, read.size))

    def _store(self, key: str, chunks: dict[int, memoryview]) -> None:
        try:
            self._files.write(key, chunks)
        except OSError as error:
            self._resting_until = time.monotonic() + REST
            if next(self._refusals) == 0:
                cure = "Make room there, or choose another folder."
                if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                    cure = "Choose a folder on a file system that has flock, such as a local disk."
                warnings.warn(
                    f"the cache in {self.path} cannot be written: {error.strerror or error}. "
                    f"Reading goes on without it. {cure}",
                    stacklevel=1,
                )


def _chunks(key: str, start: int, stop: int) -> range:
    if not KEY.fullmatch(key):
        raise OptionError(f"a cache key must be hex digits, not {key!r}.")
    return range(start // CHUNK, -(-stop // CHUNK)) if start < stop else range(0)
