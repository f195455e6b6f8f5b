"""The user's own files, each at a path or a URL.

A path fails with the OSError that Python's own functions give. A URL fails with a StorageError,
which is a MissingFileError if there is no such file.
"""

import fcntl
import hashlib
import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage import urls
from shardprep.storage.options import RemoteOptions
from shardprep.storage.ranged_file import MOST_AHEAD, RangedFile
from shardprep.storage.source_stat import FOLDER, SourceStat
from shardprep.storage.urls import is_url, local_path

if TYPE_CHECKING:
    from shardprep.storage.connection import Connection

_MOST_SERVERS = 256

# The options of each `use_options` that is open, and the connections that were made with them.
_settings: list[tuple[RemoteOptions | None, dict[str, "Connection"]]] = [(None, {})]


def options_in_use() -> RemoteOptions | None:
    return _settings[-1][0]


@contextmanager
def use_options(options: RemoteOptions | None) -> Iterator[None]:
    """Reach source URLs with these options, in all threads of this process."""
    _settings.append(setting := (options, dict[str, "Connection"]()))
    try:
        yield
    finally:
        _settings[:] = [other for other in _settings if other is not setting]


def stat_source(path: str) -> SourceStat | None:
    """None if nothing is there."""
    try:
        if not is_url(path):
            return _local_stat(os.stat(local_path(path)))
        connection, name = _reach(path)
        return SourceStat(*connection.ask("stat", name))
    except (FileNotFoundError, NotADirectoryError, MissingFileError):
        return None


def read_source(path: str, start: int = 0, stop: int | None = None) -> bytes:
    """Bytes `start` to `stop`, fewer only where the file ends. At a URL it is one request."""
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
    """A seekable, buffered file, for one thread."""
    if not is_url(path):
        return open(local_path(path), "rb")
    connection, name = _reach(path)
    size, label = connection.ask("size", name), connection.label(name)

    def fetch(start: int, stop: int) -> bytes:
        if len(data := connection.read_range(name, start, stop)) < stop - start:
            raise StorageError(f"{label} shrank while it was read.\nRun the command again.")
        return data

    return io.BufferedReader(RangedFile(fetch, size, label))


def list_source(folder: str) -> Iterator[tuple[str, SourceStat]]:
    """All files below a folder, hidden ones too, by relative path and sorted by it."""
    if not is_url(folder):
        yield from _list_local(local_path(folder), "", ())
        return
    from shardprep.storage.listing import files_under

    for path, found in files_under(*_reach(folder)):
        # Joined to the folder, such a key would lead out of it.
        yield "./" * (path.startswith("/") or "://" in path) + path, found


def local_copy(path: str, scratch: str) -> str:
    """A path on a disk. A URL is downloaded into `scratch` by the first process that asks."""
    if not is_url(path):
        return local_path(path)
    digest = hashlib.sha256(path.encode(errors="surrogatepass")).hexdigest()[:32]
    copy = os.path.join(scratch, digest + urls.extension(path))
    if os.path.exists(copy):
        return copy
    try:
        os.makedirs(scratch, exist_ok=True)
        with open(f"{copy}.lock", "ab") as lock:
            part = f"{copy}.part"
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
            except OSError:  # Without locks, each process downloads into a file of its own.
                part += os.urandom(8).hex()
            if not os.path.exists(copy):
                with open_file(path) as source, open(part, "wb") as file:
                    while piece := source.read(MOST_AHEAD):
                        file.write(piece)
                os.replace(part, copy)
    except OSError as error:
        raise StorageError(
            f"{urls.redact(path)} cannot be copied to {scratch}: {error.strerror or error}.\n"
            "Make room there, and run the same command again."
        ) from error
    return copy


def join_source(root: str, path: str) -> str:
    """As `os.path.join`, so a URL or an absolute path stands for itself."""
    if "://" not in path and "://" not in root:
        return os.path.join(root, path)
    if is_url(path) or path.startswith("file://"):
        return local_path(path)
    if is_url(root) and not path.startswith("/"):
        return urls.resolve(root, path)
    return os.path.join(local_path(root), path)


def parent_source(path: str) -> str:
    """As `os.path.dirname`, so it is empty for a bare name."""
    return urls.parent(path) if is_url(path) else os.path.dirname(local_path(path))


def _reach(url: str) -> tuple["Connection", str]:
    from shardprep.storage.connection import Connection  # fsspec takes 0.1 s to import.

    (options, connections), (server, name) = _settings[-1], urls.split_server(url)
    if (connection := connections.get(server)) is None:
        if len(connections) >= _MOST_SERVERS:
            connections.clear()
        connection = connections.setdefault(server, Connection(server, options))
    return connection, name


def _local_stat(status: os.stat_result) -> SourceStat:
    is_folder = stat.S_ISDIR(status.st_mode)
    return FOLDER if is_folder else SourceStat(status.st_size, status.st_mtime_ns)


def _list_local(
    folder: str, prefix: str, outer: tuple[str, ...]
) -> Iterator[tuple[str, SourceStat]]:
    if (real := os.path.realpath(folder)) in outer or not os.path.isdir(folder):
        return
    with os.scandir(folder) as listed:
        names = sorted(
            entry.name + "/" * entry.is_dir() for entry in listed if os.path.exists(entry)
        )
    for name in names:
        path = os.path.join(folder, name)
        if name.endswith("/"):
            yield from _list_local(path, prefix + name, (*outer, real))
        else:
            yield prefix + name, _local_stat(os.stat(path))
