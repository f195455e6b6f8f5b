"""A folder behind an fsspec URL, and the uploads by which its files appear whole or not at all."""

import math
import os
import posixpath
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any, ClassVar

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage import urls
from shardprep.storage.clients import READ_ONLY
from shardprep.storage.connection import Connection
from shardprep.storage.folder import Folder, OpenFile, RemoteOptions, Sink
from shardprep.storage.listing import entries
from shardprep.storage.threads import ThreadPool

PIECE = 16 * 2**20
_MOST_PIECES = 10_000  # That S3 takes.
_IN_FLIGHT = 4
_FRESH_STARTS = 3


class RemoteFolder(Folder):
    """It is safe to share among threads, to pickle, and to go on using after a fork."""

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
        return _uploading(self._connection, name)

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


@contextmanager
def _uploading(connection: Connection, name: str) -> Iterator[Sink]:
    """Spool a file to disk, and upload it when the block ends. If that raises, send nothing."""
    label, client = connection.label(name), connection.client()
    if not client.writable:
        raise StorageError(f"{label}: {READ_ONLY}")
    with _spooling(label):
        file = tempfile.TemporaryFile()  # noqa: SIM115 - It has no name for a kill to leave behind.
    try:
        yield _SpoolSink(file, label)
        with _spooling(label):
            file.flush()
        size = file.tell()
        try:
            if client.is_s3 and size > PIECE:
                _send_in_pieces(connection, name, file, size)
            else:
                connection.ask("put", name, file, size, size=size)
        except MissingFileError:
            raise StorageError(
                f"{label} cannot be written, because its bucket or server does not exist.\n"
                "Check the URL, or make the bucket first."
            ) from None
    finally:
        with suppress(OSError):
            file.close()


def _send_in_pieces(connection: Connection, name: str, file: IO[bytes], size: int) -> None:
    for fresh_starts in range(_FRESH_STARTS + 1):
        upload = None
        try:
            upload = connection.ask("begin_upload", name)
            tags = _send_pieces(connection, name, upload, file, size)
            connection.ask("finish_upload", name, upload, tags, size=size)
            upload = None
            return
        except MissingFileError:
            # A twin that wrote the same file has aborted this upload.
            if upload is None or fresh_starts == _FRESH_STARTS:
                raise
        finally:
            _abort_uploads(connection, name, upload)


def _send_pieces(
    connection: Connection, name: str, upload: str, file: IO[bytes], size: int
) -> list[str]:
    length = max(PIECE, -(-size // _MOST_PIECES))

    def send(start: int) -> str:
        with _spooling(connection.label(name)):
            data = os.pread(file.fileno(), length, start)
        number = start // length + 1
        return str(connection.ask("put_piece", name, upload, number, data, size=len(data)))

    # A failure drops the pieces that have not begun. The rest must end before the upload's abort.
    with ThreadPool(_IN_FLIGHT, grace=math.inf) as pool:
        return list(pool.map(send, range(0, size, length), _MOST_PIECES))


def _abort_uploads(connection: Connection, name: str, own: str | None) -> None:
    """Abort a file's unfinished uploads, which are billed.

    A lost reply or a killed writer leaves one whose id is unknown, so they are also listed.
    """
    with suppress(StorageError):
        if own:
            connection.ask("abort_upload", name, own)
    with suppress(StorageError):
        for upload in connection.ask("unfinished_uploads", name):
            connection.ask("abort_upload", name, upload)


@contextmanager
def _spooling(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"{label} cannot be held in {tempfile.tempdir or 'a temporary folder'} until it is "
            f"uploaded: {error.strerror or error}.\nMake room there, or set TMPDIR to another disk."
        ) from error


class _SpoolSink:
    def __init__(self, file: IO[bytes], label: str) -> None:
        self._file = file
        self._label = label

    def write(self, data: bytes | memoryview, /) -> None:
        with _spooling(self._label):
            self._file.write(data)
