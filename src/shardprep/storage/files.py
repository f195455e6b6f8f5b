"""The user's own files, each at a path or a URL.

A path fails with the OSError that Python's own functions give. A URL fails with a StorageError,
which is a MissingFileError if there is no such file.
"""

import hashlib
import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

from shardprep.errors import JobError, MissingFileError, StorageError
from shardprep.storage import urls
from shardprep.storage.folder import FOLDER, FileStat, RemoteOptions
from shardprep.storage.locks import locked
from shardprep.storage.urls import is_url, local_path, redact

if TYPE_CHECKING:
    from shardprep.storage.connection import Connection


FIRST_AHEAD = 64 * 1024
MOST_AHEAD = 16 * 2**20
_GROWTH = 4
_MOST_SERVERS = 256

# The options of each `use_options` that is open, and the connections that were made with them.
_settings: list[tuple[RemoteOptions | None, dict[str, "Connection"]]] = [(None, {})]


def options_in_use() -> RemoteOptions | None:
    """Return the options of the innermost `use_options`, to pass on to a child process."""
    return _settings[-1][0]


@contextmanager
def use_options(options: RemoteOptions | None) -> Iterator[None]:
    """Reach the user's URLs with these options, in all threads of this process."""
    _settings.append(setting := (options, dict[str, "Connection"]()))
    try:
        yield
    finally:
        _settings[:] = [other for other in _settings if other is not setting]


def stat_file(path: str) -> FileStat | None:
    """Describe a file or folder, or return None if nothing is there."""
    try:
        if is_url(path):
            connection, name = _reach(path)
            return FileStat(*connection.ask("stat", name))
        status = os.stat(local_path(path))
    except (FileNotFoundError, NotADirectoryError, MissingFileError):
        return None
    return FOLDER if stat.S_ISDIR(status.st_mode) else FileStat(status.st_size, status.st_mtime_ns)


def read_range(path: str, start: int = 0, stop: int | None = None) -> bytes:
    """Read bytes `start` to `stop`, fewer only where the file ends. A URL takes one request."""
    if is_url(path) and (stop is not None or not start):
        connection, name = _reach(path)
        if stop is None:
            return bytes(connection.ask("read", name))
        return connection.read_range(name, start, stop)
    with open_file(path) as file:
        if start:
            file.seek(start)
        return file.read(-1 if stop is None else max(stop - start, 0))


def open_file(path: str) -> BinaryIO:
    """Open a seekable, buffered file, for one thread."""
    if not is_url(path):
        return open(local_path(path), "rb")
    connection, name = _reach(path)
    size, label = connection.ask("size", name), connection.label(name)

    def fetch(start: int, stop: int) -> bytes:
        if len(data := connection.read_range(name, start, stop)) < stop - start:
            raise StorageError(f"{label} shrank while it was read.\nRun the command again.")
        return data

    return io.BufferedReader(RangedFile(fetch, size, label))


def list_objects(url: str) -> Iterator[tuple[str, FileStat]]:
    """List all files below a URL, hidden ones too, sorted by their relative paths."""
    from shardprep.storage.listing import files_under

    for path, found in files_under(*_reach(url)):
        # Joined to the folder, such a key would lead out of it.
        yield "./" * (path.startswith("/") or "://" in path) + path, found


def local_copy(path: str, scratch: str) -> str:
    """Return a path on a disk. The first process to ask for a URL downloads it to `scratch`."""
    if not is_url(path):
        return local_path(path)
    digest = hashlib.sha256(path.encode(errors="surrogatepass")).hexdigest()[:32]
    copy = os.path.join(scratch, digest + urls.extension(path))
    if os.path.exists(copy):
        return copy
    try:
        with locked(f"{copy}.lock") as lock:
            if not os.path.exists(copy):
                with open_file(path) as source, open(f"{lock.name}.part", "wb") as file:
                    while piece := source.read(MOST_AHEAD):
                        file.write(piece)
                os.replace(file.name, copy)
    except OSError as error:
        raise StorageError(
            f"{redact(path)} cannot be copied to {scratch}: {error.strerror or error}.\n"
            "Make room there, and run the same command again."
        ) from error
    return copy


def changed(path: str) -> JobError:
    """Return the error for a file that is not what the scan saw."""
    return JobError(
        f"{redact(path) if is_url(path) else path} changed while the job was running.\n"
        "Once the source is complete, run the command again with --overwrite."
    )


class RangedFile(io.RawIOBase):
    """A file at a URL, for code that wants a file object.

    It reads ahead, further with each read that goes on about where the last one ended.
    """

    def __init__(
        self, fetch: Callable[[int, int], bytes], size: int, name: str, *, reads_ahead: bool = True
    ) -> None:
        self.name = name
        self._reads_ahead = reads_ahead
        self._fetch = fetch
        self._size = size
        self._position = self._held_at = 0
        self._held = memoryview(b"")
        self._ahead = FIRST_AHEAD

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(22, "cannot seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        data = self._take(len(out))
        out[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(self._size), b""))

    def close(self) -> None:
        self._held = memoryview(b"")
        super().close()

    def _take(self, count: int) -> memoryview:
        start = self._position
        if start >= self._size or not count:
            return memoryview(b"")
        gap = start - (self._held_at + len(self._held))
        if start < self._held_at or gap >= 0:
            # Skipping a little, as from one tar header to the next, still counts as going on.
            goes_on = self._held and 0 <= gap <= max(self._ahead, MOST_AHEAD // 16)
            self._ahead = min(self._ahead * _GROWTH, MOST_AHEAD) if goes_on else FIRST_AHEAD
            stop = min(start + max(count, self._ahead * self._reads_ahead), self._size)
            self._held, self._held_at = memoryview(self._fetch(start, stop)), start
        data = self._held[start - self._held_at :][:count]
        self._position += len(data)
        return data


class RemoteBytes:
    """Small reads of a file at a URL, whose size is known.

    It keeps the last reply, of at least `ahead` bytes, so that reads near it cost no request.
    """

    def __init__(self, url: str, size: int, ahead: int) -> None:
        self._url, self._size, self._ahead = url, size, ahead
        self._held_at, self._held = 0, b""

    def read(self, offset: int, count: int) -> bytes:
        stop = min(offset + count, self._size)
        if stop <= offset:
            return b""
        held_to = self._held_at + len(self._held)
        if not self._held_at <= offset <= held_to:
            self._held_at, self._held = offset, self._fetch(offset, stop)
        elif stop > held_to:
            kept = max(offset - self._ahead, self._held_at)
            self._held = self._held[kept - self._held_at :] + self._fetch(held_to, stop)
            self._held_at = kept
        return self._held[offset - self._held_at : stop - self._held_at]

    def _fetch(self, start: int, stop: int) -> bytes:
        stop = min(max(stop, start + self._ahead), self._size)
        if len(data := read_range(self._url, start, stop)) < stop - start:
            raise changed(self._url)
        return data


def _reach(url: str) -> tuple["Connection", str]:
    """Return the connection to a URL's server, and the file's name there."""
    from shardprep.storage.connection import Connection  # fsspec takes 0.1 s to import.

    (options, connections), (server, name) = _settings[-1], urls.split_server(url)
    if (connection := connections.get(server)) is None:
        if len(connections) >= _MOST_SERVERS:
            connections.clear()
        connection = connections.setdefault(server, Connection(server, options))
    return connection, name
