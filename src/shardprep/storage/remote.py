"""A folder behind an fsspec URL."""

import posixpath
import threading
from contextlib import AbstractContextManager, suppress
from typing import Any, ClassVar

from shardprep.errors import MissingFileError
from shardprep.storage import urls
from shardprep.storage.connection import Connection
from shardprep.storage.folder import Folder, OpenFile, Sink
from shardprep.storage.listing import entries
from shardprep.storage.options import RemoteOptions
from shardprep.storage.upload import uploading


class RemoteFolder(Folder):
    """Safe to share among threads, to pickle, and to go on using after a fork."""

    remote: ClassVar[bool] = True

    def __init__(self, url: str, options: RemoteOptions | None = None) -> None:
        self._connection = Connection(url, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._connection.url, self._connection.options)

    def label(self, name: str = "") -> str:
        return self._connection.label(name)

    def address(self, name: str) -> str:
        return urls.join(self._connection.url, name)

    def open(self, name: str) -> OpenFile:
        return _RemoteFile(self, name)

    def read(self, name: str) -> bytes:
        return bytes(self._connection.ask("read", name))

    def read_range(
        self, name: str, start: int, stop: int, cancelled: threading.Event | None = None
    ) -> bytes:
        return self._connection.read_range(name, start, stop, cancelled)

    def size(self, name: str) -> int | None:
        try:
            return int(self._connection.ask("size", name))
        except MissingFileError:
            return None

    def names(self, inside: str = "") -> list[str]:
        if not urls.is_web(self._connection.url):
            return sorted(name.rstrip("/") for name, _ in entries(self._connection, inside))
        try:
            links = self._connection.ask("links", inside)
        except MissingFileError:
            return []
        return sorted({posixpath.basename(link.rstrip("/")) for link in links})

    def sizes(self, inside: str = "") -> dict[str, int]:
        if urls.is_web(self._connection.url):
            return super().sizes(inside)
        found = sorted(entries(self._connection, inside))
        return {name: stat.size for name, stat in found if not stat.is_folder}

    def create(self, name: str) -> AbstractContextManager[Sink]:
        return uploading(self._connection, name)

    def remove(self, name: str) -> None:
        # S3 demands the permission to delete even for a key that does not exist.
        if self._connection.client().is_s3 and not self.has(name):
            return
        with suppress(MissingFileError):
            self._connection.ask("remove", name)


class _RemoteFile(OpenFile):
    def __init__(self, folder: RemoteFolder, name: str) -> None:
        self._folder = folder
        self._name = name

    def read_into(self, offset: int, buffer: memoryview) -> int:
        data = self.read(offset, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, offset: int, size: int) -> bytes:
        return self._folder.read_range(self._name, offset, offset + size)
