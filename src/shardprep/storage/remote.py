"""A folder behind an fsspec URL."""

import os
import posixpath
import threading
from concurrent.futures import Future
from typing import Any, ClassVar

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage import urls
from shardprep.storage.clients import Client, connect
from shardprep.storage.clients.client import PAST_THE_END, Request
from shardprep.storage.folder import Folder, OpenFile
from shardprep.storage.options import RemoteOptions
from shardprep.storage.patience import (
    CancelledError,
    in_thread,
    is_lasting,
    persist,
    status_of,
    wait_for,
)

_TIME_TO_CONNECT = 10.0  # At least, since it includes importing the back end.


class RemoteFolder(Folder):
    """Safe to share among threads, to pickle, and to go on using after a fork."""

    remote: ClassVar[bool] = True

    def __init__(self, url: str, options: RemoteOptions | None = None) -> None:
        self._url = url
        self._options = options or RemoteOptions()
        # By process, so that a forked child meets neither its parent's lock nor its connections.
        self._locks: dict[int, threading.Lock] = {}
        self._clients: dict[int, Future[Client]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._url, self._options)

    def label(self, name: str = "") -> str:
        return urls.join(urls.redact(self._url), name)

    def address(self, name: str) -> str:
        return urls.join(self._url, name)

    def open(self, name: str) -> OpenFile:
        return _RemoteFile(self, name)

    def read(self, name: str) -> bytes:
        return bytes(self._ask("read", name))

    def read_range(
        self, name: str, start: int, stop: int, cancelled: threading.Event | None = None
    ) -> bytes:
        if stop <= start:
            return b""
        data = bytes(self._ask("read_range", name, start, stop, cancelled=cancelled))
        if len(data) > stop - start:
            raise StorageError(
                f"{self.label(name)}: asked for {stop - start} bytes, and got {len(data)}.\n"
                "This storage cannot read ranges, so copy the files to a disk."
            )
        return data

    def size(self, name: str) -> int | None:
        try:
            return int(self._ask("size", name))
        except MissingFileError:
            return None

    def names(self, inside: str = "") -> list[str]:
        try:
            paths = self._ask("names", inside)
        except MissingFileError:
            return []
        return sorted({posixpath.basename(path.rstrip("/")) for path in paths})

    def _ask(
        self, request: Request, name: str, *span: int, cancelled: threading.Event | None = None
    ) -> Any:
        timeout, connected = self._options.timeout, False

        def attempt() -> Any:
            nonlocal connected
            client = wait_for(self._connection(), max(timeout, _TIME_TO_CONNECT), cancelled)
            connected = True
            try:
                return wait_for(client.submit(request, name, *span), timeout, cancelled)
            except Exception as error:
                if span and status_of(error) == PAST_THE_END:
                    return b""
                raise

        try:
            return persist(attempt, self._options.retries, cancelled)
        except Exception as error:
            place = self.label(name) if connected else f"{self.label()} cannot be opened"
            raise self._explain(error, name, place) from None  # The cause may show credentials.

    def _connection(self) -> Future[Client]:
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            future = self._clients.get(process)
            if future is None or (future.done() and future.exception()):
                url, options = self._url, self._options
                future = self._clients[process] = in_thread(lambda: connect(url, options))
            return future

    def _explain(self, error: Exception, name: str, place: str) -> StorageError:
        if isinstance(error, CancelledError):
            return StorageError(f"reading {self.label(name)} was cancelled.")
        if isinstance(error, FileNotFoundError):
            return MissingFileError(f"{self.label(name)} does not exist.")
        reason = urls.redact_quotes(str(error) or type(error).__name__, self._url)
        if isinstance(error, StorageError):
            return StorageError(f"{place}: {reason}")
        if is_lasting(error):
            cure = "Check the URL, the storage options, the credentials and what they permit."
        else:
            tries = self._options.retries + 1
            cure = f"That was try {tries} of {tries}. Check the URL, the server and the network."
        return StorageError(f"{place}: {reason}\n{cure}")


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
