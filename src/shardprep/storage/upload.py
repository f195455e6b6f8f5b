"""Writing a file at a URL, so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage.clients.client import READ_ONLY
from shardprep.storage.connection import Connection
from shardprep.storage.folder import Sink

PIECE = 16 * 2**20
_MOST_PIECES = 10_000  # That S3 takes.
_IN_FLIGHT = 4
_FRESH_STARTS = 3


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


@contextmanager
def uploading(connection: Connection, name: str) -> Iterator[Sink]:
    """Nothing is sent before the block has ended, and nothing at all if it raises."""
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
            # A twin that wrote the same file has swept this upload away.
            if upload is None or fresh_starts == _FRESH_STARTS:
                raise
        finally:
            _sweep(connection, name, upload)


def _send_pieces(
    connection: Connection, name: str, upload: str, file: IO[bytes], size: int
) -> list[str]:
    length = max(PIECE, -(-size // _MOST_PIECES))

    def send(start: int) -> str:
        with _spooling(connection.label(name)):
            data = os.pread(file.fileno(), length, start)
        number = start // length + 1
        return str(connection.ask("put_piece", name, upload, number, data, size=len(data)))

    with ThreadPoolExecutor(_IN_FLIGHT) as pool:  # A failure cancels those that have not begun.
        return list(pool.map(send, range(0, size, length)))


def _sweep(connection: Connection, name: str, own: str | None) -> None:
    """Unfinished uploads are billed. A lost reply or a killed writer leaves one of unknown id."""
    with suppress(StorageError):
        if own:
            connection.ask("abort_upload", name, own)
    with suppress(StorageError):
        for upload in connection.ask("unfinished_uploads", name):
            connection.ask("abort_upload", name, upload)
