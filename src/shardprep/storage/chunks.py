"""The files of a disk cache: a folder for each key, and in it a file for each chunk.

Readers take no lock. A chunk grows to its length as it is written, so one that is unfinished, or
whose writer was killed, has the wrong length and is a miss. Writers take turns, and raise the
usage counter before they write. It is thus never too low, and a survey corrects it before anything
is evicted.
"""

import fcntl
import os
import re
import struct
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

CHUNK = 512 * 1024
KEY = re.compile(r"[0-9a-fA-F]{1,128}")
_CHUNK_NAME = re.compile(r"(0|[1-9][0-9]*)\.chunk")
_BLOCK = 4096  # Files and folders take whole blocks of the disk.
_OVERHEAD = 2 * _BLOCK  # The root and the counter.
_COUNTER = struct.Struct("<qq")  # The usage and its complement, by which damage shows.

# A fork waits for the writer, since the child would inherit its descriptor and with it the flock.
_writing = threading.Lock()
os.register_at_fork(
    before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release
)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


class ChunkFiles:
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
        with self._locked_counter() as counter:
            for number, data in chunks.items():
                path = self._path(key, number)
                with suppress(FileNotFoundError):
                    if os.stat(path).st_size == len(data):
                        continue
                    os.unlink(path)
                self._reserve(counter, folder, _blocks(len(data)))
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

    @contextmanager
    def _locked_counter(self) -> Iterator[int]:
        with _writing:
            os.makedirs(self._root, exist_ok=True)
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
            descriptor = os.open(f"{self._root}/usage", flags, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                yield descriptor
            finally:
                os.close(descriptor)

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
        """When each key was last read, the key, and its usage."""
        for entry in list(os.scandir(self._root)):
            if KEY.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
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
