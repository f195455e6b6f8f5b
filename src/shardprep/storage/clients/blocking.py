"""File systems whose calls block, such as SFTP, archives and fsspec's caches."""

import os
import posixpath
import secrets
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, Any

import fsspec
from fsspec.archive import AbstractArchiveFileSystem

from shardprep.errors import StorageError
from shardprep.storage import urls
from shardprep.storage.clients.client import READ_ONLY, Client, Request, entries_of
from shardprep.storage.patience import in_thread
from shardprep.storage.source_stat import stat_of

_COPIED_AT_ONCE = 4 * 2**20


class BlockingClient(Client):
    """Gives each request a thread and an instance of its own, as few of them are thread-safe.

    Instances are used again. A stalled request keeps its thread until the call returns.
    """

    def __init__(self, files: Any, root: str, make: Callable[[], Any]) -> None:
        self._idle = [files]
        self._root = root
        self._make = make
        self.writable = not isinstance(files, AbstractArchiveFileSystem)

    def submit(self, request: Request, name: str, *details: Any) -> Future[Any]:
        return in_thread(lambda: self._run(request, urls.join(self._root, name), details))

    def _run(self, request: Request, path: str, details: tuple[Any, ...]) -> Any:
        files = self._take()
        try:
            result = _ask(files, request, path, details)
        except NotImplementedError:
            if request in ("put", "remove"):
                raise StorageError(READ_ONLY) from None
            raise
        except FileNotFoundError:
            self._idle.append(files)  # After any other error, its connection may be broken.
            raise
        self._idle.append(files)
        return result

    def _take(self) -> Any:
        with suppress(IndexError):
            return self._idle.pop()
        return self._make()


def _ask(files: Any, request: Request, path: str, details: tuple[Any, ...]) -> Any:
    if request == "put":
        return _put(files, path, *details)
    if request == "remove":
        return files.rm_file(path)
    if request == "read":
        return bytes(files.cat_file(path))
    if request == "read_range":
        # The inherited method opens a buffered file, which would read megabytes ahead.
        inherited = type(files).cat_file is fsspec.AbstractFileSystem.cat_file
        options = {"cache_type": "none"} if inherited else {}
        return bytes(files.cat_file(path, start=details[0], end=details[1], **options))
    files.invalidate_cache()  # Given the path, FTP would keep its folder's listing.
    if request == "entries":
        return entries_of(path, files.ls(path, detail=True))
    return int(files.size(path)) if request == "size" else stat_of(files.info(path))


def _put(files: Any, path: str, file: IO[bytes], size: int) -> None:
    """Here a file shows while it grows, so it grows under another name."""
    folder = posixpath.dirname(path)
    temporary = posixpath.join(folder, f".{secrets.token_hex(16)}.part")
    files.makedirs(folder, exist_ok=True)
    try:
        with files.open(temporary, "wb") as target:
            for start in range(0, size, _COPIED_AT_ONCE):
                target.write(os.pread(file.fileno(), _COPIED_AT_ONCE, start))
        files.mv(temporary, path)
    except BaseException:
        with suppress(Exception):
            files.rm_file(temporary)
        raise
