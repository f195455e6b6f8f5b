"""A bounded cache of remote bytes on a local disk: a folder for each key, a file for each chunk.

Readers take no lock. A chunk grows to its length as it is written, so one that is unfinished, or
whose writer was killed, has the wrong length and is a miss. Writers take turns, and raise the
usage counter before they write. It is thus never too low, and a survey corrects it before anything
is evicted.
"""

import errno
import itertools
import math
import os
import re
import struct
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from shardprep.errors import OptionError
from shardprep.storage.folder import is_number
from shardprep.storage.locks import locked

SUBFOLDER = "shardprep-chunks"
REST = 60.0  # Seconds without writing, after the disk has refused a write.
_WAIT_FOR_TWIN = 2.0  # Seconds, after which a chunk that another thread fetches is fetched again.
CHUNK = 512 * 1024
_KEY = re.compile(r"[0-9a-fA-F]{1,128}")
_CHUNK_NAME = re.compile(r"(0|[1-9][0-9]*)\.chunk")
_BLOCK = 4096  # Files and folders take whole blocks of the disk.
_OVERHEAD = 2 * _BLOCK  # The root and the counter.
_COUNTER = struct.Struct("<qq")  # The usage and its complement, by which damage shows.

FetchRange = Callable[[int, int], bytes]

# The chunks that threads are fetching, so that neighbouring reads download each only once.
_fetching: dict[tuple[str, str, int], threading.Event] = {}
os.register_at_fork(after_in_child=_fetching.clear)


# A fork waits for the writer, since the child would inherit its descriptor and with it the flock.
_writing = threading.Lock()
os.register_at_fork(
    before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release
)


@dataclass
class _CacheRead:
    """One call of `DiskCache.read`, and the buffer that it fills."""

    key: str
    size: int
    start: int
    out: memoryview  # Cut off where a fetch falls short.
    fetch: FetchRange

    def overlap(self, first: int, last: int) -> tuple[int, memoryview]:
        """Return where these chunks' wanted bytes begin in the file, and their part of `out`."""
        begin = max(first * CHUNK, self.start)
        return begin, self.out[begin - self.start : (last + 1) * CHUNK - self.start]


class DiskCache:
    """Chunks of immutable files, shared by threads and processes and kept within `limit_bytes`."""

    def __init__(self, path: str | os.PathLike[str], limit_bytes: int) -> None:
        if not is_number(limit_bytes) or not 0 < limit_bytes < math.inf:
            raise OptionError(f"the cache's limit must be above 0 bytes, not {limit_bytes!r}.")
        self.path = os.path.abspath(os.path.expanduser(path))
        self.limit_bytes = int(limit_bytes)
        self._files = _ChunkFiles(os.path.join(self.path, SUBFOLDER), self.limit_bytes)
        self._resting_until = -math.inf
        self._refusals = itertools.count()
        self._unremovable: set[tuple[str, int]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.limit_bytes)

    def read(
        self, key: str, size: int, start: int, stop: int, fetch: FetchRange
    ) -> bytes | memoryview:
        """Read bytes `start` to `stop` of the file of `size` bytes whose checksum is `key`.

        `fetch(start, stop)` gets what is missing. If it falls short, so does the result.
        """
        numbers = _chunks(key, start, stop := min(stop, size))
        if not numbers:
            return b""
        read = _CacheRead(key, size, start, memoryview(bytearray(stop - start)), fetch)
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

    def _load(self, read: _CacheRead, number: int) -> bool:
        begin, out = read.overlap(number, number)
        length = min(CHUNK, read.size - number * CHUNK)
        return (read.key, number) not in self._unremovable and self._files.read_into(
            read.key, number, length, begin - number * CHUNK, out
        )

    def _fetch_once(self, read: _CacheRead, missing: list[int]) -> None:
        """Fetch the chunks that no other thread is fetching, and wait briefly for the rest."""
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

    def _fetch(self, read: _CacheRead, numbers: list[int]) -> None:
        """Fetch the chunks that are still missing, with one call for each run of neighbours."""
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

    def _stores(self, read: _CacheRead) -> bool:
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


class _ChunkFiles:
    """The cache's files on disk, and their eviction."""

    def __init__(self, root: str, limit: int) -> None:
        self._root = root
        self._limit = limit
        self._surveyed = False  # A power cut can leave a counter that is sound but old.

    def fits(self, length: int) -> bool:
        return _OVERHEAD + _BLOCK + _blocks(length) <= self._limit

    def read_into(self, key: str, number: int, length: int, offset: int, out: memoryview) -> bool:
        """Fill `out` from `offset` in a chunk, if that is there and has this length."""
        try:
            descriptor = os.open(self._path(key, number), os.O_RDONLY)
            try:
                whole = os.fstat(descriptor).st_size == length
                return whole and os.preadv(descriptor, (out,), offset) == len(out)
            finally:
                os.close(descriptor)
        except OSError:
            return False

    def touch(self, key: str) -> None:
        now = time.time_ns()  # The kernel's own stamps are milliseconds apart.
        with suppress(OSError):
            os.utime(f"{self._root}/{key}", ns=(now, now))

    def remove(self, key: str, number: int) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(self._path(key, number))

    def write(self, key: str, chunks: Mapping[int, memoryview]) -> None:
        """Store chunks that each fit, evicting what has gone unread the longest."""
        folder = f"{self._root}/{key}"
        # Only a counter that all writers share can keep the limit.
        with _writing, locked(f"{self._root}/usage", strict=True) as counter:
            for number, data in chunks.items():
                path = self._path(key, number)
                with suppress(FileNotFoundError):
                    if os.stat(path).st_size == len(data):
                        continue
                    os.unlink(path)
                self._reserve(counter.fileno(), folder, _blocks(len(data)))
                try:
                    with suppress(FileExistsError):
                        os.mkdir(folder)
                    with open(path, "xb") as file:
                        file.write(data)
                except OSError:
                    self.remove(key, number)
                    raise

    def _path(self, key: str, number: int) -> str:
        return f"{self._root}/{key}/{number}.chunk"

    def _reserve(self, counter: int, folder: str, needed: int) -> None:
        used, check = _COUNTER.unpack(os.pread(counter, _COUNTER.size, 0).ljust(_COUNTER.size))
        trusted = self._surveyed and check == ~used
        if not trusted or used + _BLOCK + needed > self._limit:
            used = self._make_room(_BLOCK + needed, is_full=trusted)
            self._surveyed = True
        used += needed + (0 if os.path.isdir(folder) else _BLOCK)
        os.pwrite(counter, _COUNTER.pack(used, ~used), 0)

    def _make_room(self, needed: int, is_full: bool) -> int:
        """Survey the cache, evict down to 90% if it is full, and return the usage."""
        folders = sorted(self._survey())
        used = _OVERHEAD + sum(usage for _, _, usage in folders)
        if is_full or used + needed > self._limit:
            for _, key, usage in folders:
                if used <= min(self._limit * 0.9, self._limit - needed):
                    break
                for number in self._numbers(key):
                    self.remove(key, number)
                with suppress(OSError):  # It may hold someone else's files.
                    os.rmdir(f"{self._root}/{key}")
                used -= usage
        return used

    def _survey(self) -> Iterator[tuple[int, str, int]]:
        """Yield when each key was last read, the key, and its usage."""
        for entry in list(os.scandir(self._root)):
            if _KEY.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
                usage, read_at = _BLOCK, 0
                with suppress(FileNotFoundError):
                    read_at = entry.stat().st_mtime_ns
                    if numbers := self._numbers(entry.name):
                        usage += (len(numbers) - 1) * CHUNK  # Only the last can be shorter.
                        usage += _blocks(os.stat(self._path(entry.name, max(numbers))).st_size)
                yield read_at, entry.name, usage

    def _numbers(self, key: str) -> list[int]:
        with suppress(FileNotFoundError):
            matches = map(_CHUNK_NAME.fullmatch, os.listdir(f"{self._root}/{key}"))
            return [int(match[1]) for match in matches if match]
        return []


def _chunks(key: str, start: int, stop: int) -> range:
    if not _KEY.fullmatch(key):
        raise OptionError(f"a cache key must be hex digits, not {key!r}.")
    return range(start // CHUNK, -(-stop // CHUNK)) if start < stop else range(0)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
