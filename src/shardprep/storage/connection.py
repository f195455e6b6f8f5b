"""Requests to one server, with time-outs, retries and messages that show no credentials."""

import os
import threading
from concurrent.futures import Future
from typing import Any

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage import urls
from shardprep.storage.clients import Client, connect
from shardprep.storage.clients.client import PAST_THE_END, Request
from shardprep.storage.options import RemoteOptions
from shardprep.storage.patience import (
    CancelledError,
    in_thread,
    is_lasting,
    is_throttling,
    persist,
    s3_code_of,
    status_of,
    wait_for,
)

_TIME_TO_CONNECT = 10.0  # At least, since it includes importing the back end.
_BYTES_PER_TIMEOUT = 16 * 2**20  # A transfer gets one more time-out for each such amount.
# What an S3-compatible store answers to the checksums that botocore adds to each upload.
_CHECKSUM_CODES = (
    "BadDigest",
    "InvalidArgument",
    "InvalidRequest",
    "MissingContentLength",
    "NotImplemented",
    "XAmzContentSHA256Mismatch",
)
_CHECKSUM_ADVICE = "If the store is not AWS, set AWS_REQUEST_CHECKSUM_CALCULATION=when_required."


class Connection:
    """Safe to share among threads, and to go on using after a fork. Names start from `url`."""

    def __init__(self, url: str, options: RemoteOptions | None = None) -> None:
        self.url = url
        self.options = options or RemoteOptions()
        # By process, so that a forked child meets neither its parent's lock nor its connections.
        self._locks: dict[int, threading.Lock] = {}
        self._clients: dict[int, Future[Client]] = {}

    def label(self, name: str = "") -> str:
        return urls.redact(urls.join(self.url, name))

    def client(self) -> Client:
        try:
            return persist(lambda: self._connected(None), self.options.retries, None)
        except Exception as error:
            place = f"{self.label()} cannot be opened"
            raise self._explain(error, "", place, self.options.retries + 1) from None

    def ask(
        self,
        request: Request,
        name: str,
        *details: Any,
        size: int = 0,
        cancelled: threading.Event | None = None,
    ) -> Any:
        """`size` is the number of bytes that the request moves, if that is known."""
        timeout, connected = self.options.timeout * (1 + size // _BYTES_PER_TIMEOUT), False
        tries = 0

        def attempt() -> Any:
            nonlocal connected, tries
            tries += 1
            client = self._connected(cancelled)
            connected = True
            try:
                return wait_for(client.submit(request, name, *details), timeout, cancelled)
            except Exception as error:
                if request == "read_range" and status_of(error) == PAST_THE_END:
                    return b""
                raise

        try:
            return persist(attempt, self.options.retries, cancelled)
        except Exception as error:
            place = self.label(name) if connected else f"{self.label()} cannot be opened"
            explained = self._explain(error, name, place, tries)
            if request in ("put", "put_piece") and s3_code_of(error) in _CHECKSUM_CODES:
                explained = StorageError(f"{explained}\n{_CHECKSUM_ADVICE}")
            raise explained from None  # The cause may show credentials.

    def read_range(
        self, name: str, start: int, stop: int, cancelled: threading.Event | None = None
    ) -> bytes:
        if (size := stop - start) <= 0:
            return b""
        data = bytes(self.ask("read_range", name, start, stop, size=size, cancelled=cancelled))
        if len(data) > size:
            raise StorageError(
                f"{self.label(name)}: asked for {size} bytes, and got {len(data)}.\n"
                "This storage cannot read ranges, so copy the files to a disk."
            )
        return data

    def _connected(self, cancelled: threading.Event | None) -> Client:
        process = os.getpid()
        with self._locks.setdefault(process, threading.Lock()):
            future = self._clients.get(process)
            if future is None or (future.done() and future.exception()):
                url, options = self.url, self.options
                future = self._clients[process] = in_thread(lambda: connect(url, options))
        return wait_for(future, max(self.options.timeout, _TIME_TO_CONNECT), cancelled)

    def _explain(self, error: Exception, name: str, place: str, tries: int) -> StorageError:
        if isinstance(error, CancelledError):
            return StorageError(f"reading {self.label(name)} was cancelled.")
        if isinstance(error, FileNotFoundError):
            return MissingFileError(f"{self.label(name)} does not exist.")
        reason = urls.redact_quotes(str(error) or type(error).__name__, urls.join(self.url, name))
        if isinstance(error, StorageError):
            return StorageError(f"{place}: {reason}")
        if is_lasting(error):
            cure = "Check the URL, the storage options, the credentials and what they permit."
        elif is_throttling(error):
            cure = (
                f"That was try {tries} of {tries}. The server is overloaded or unavailable: "
                "use fewer workers, or try again later."
            )
        else:
            cure = f"That was try {tries} of {tries}. Check the URL, the server and the network."
        return StorageError(f"{place}: {reason}\n{cure}")
