"""A folder behind an fsspec URL."""

import posixpath
from collections.abc import Callable
from typing import Any, TypeVar

import fsspec

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage.folder import Folder, OpenFile
from shardprep.storage.retry import with_retries

Result = TypeVar("Result")


class RemoteFolder(Folder):
    def __init__(self, url: str) -> None:
        self._url = url

    def label(self, name: str = "") -> str:
        path, chained, rest = self._url.partition("::")
        if "://" not in path:  # As in simplecache::s3://bucket, where the path comes last.
            return posixpath.join(self._url, name) if name else self._url
        return (posixpath.join(path, name) if name else path) + chained + rest

    def address(self, name: str) -> str:
        return self.label(name)

    def open(self, name: str) -> OpenFile:
        return _RemoteFile(self, name)

    def read(self, name: str) -> bytes:
        return self._ask(name, lambda files, path: bytes(files.cat_file(path)))

    def read_range(self, name: str, start: int, stop: int) -> bytes:
        return self._ask(
            name, lambda files, path: bytes(files.cat_file(path, start=start, end=stop))
        )

    def size(self, name: str) -> int | None:
        try:
            return self._ask(name, lambda files, path: int(files.size(path)))
        except MissingFileError:
            return None

    def names(self, inside: str = "") -> list[str]:
        try:
            paths = self._ask(inside, lambda files, path: list(files.ls(path, detail=False)))
        except MissingFileError:
            return []
        return sorted(posixpath.basename(path.rstrip("/")) for path in paths)

    def _ask(self, name: str, request: Callable[[Any, str], Result]) -> Result:
        label = self.label(name)
        try:
            # fsspec keeps one instance per process; holding on to it would break across a fork.
            files, root = fsspec.core.url_to_fs(self._url)
        except (ImportError, ValueError, OSError) as error:
            raise StorageError(f"{self._url} cannot be opened: {error}") from error
        path = posixpath.join(root, name)
        try:
            # Each back end raises errors of its own, which share no base class.
            return with_retries(
                lambda: request(files, path), Exception, (FileNotFoundError, PermissionError)
            )
        except FileNotFoundError as error:
            raise MissingFileError(f"{label} does not exist.") from error
        except Exception as error:
            raise StorageError(
                f"{label}: {error}\nCheck the URL, the credentials and the network."
            ) from error


class _RemoteFile(OpenFile):
    def __init__(self, folder: RemoteFolder, name: str) -> None:
        self._folder = folder
        self._name = name

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if not buffer:
            return 0
        data = self._folder.read_range(self._name, offset, offset + len(buffer))[: len(buffer)]
        buffer[: len(data)] = data
        return len(data)
