"""Requests to one server, with time-outs, retries and messages that show no credentials."""

import copy
import os
import threading
import time
import weakref
from concurrent.futures import Future
from typing import Any, TypeVar

import fsspec

from shardprep.errors import MissingFileError, StorageError
from shardprep.storage import urls
from shardprep.storage.clients import PAST_THE_END, AsyncClient, BlockingClient, Client, Operation
from shardprep.storage.folder import RemoteOptions
from shardprep.storage.retry import (
    CancelledError,
    is_permanent,
    is_throttling,
    retry_with_backoff,
    s3_code_of,
    status_of,
)
from shardprep.storage.threads import run_detached

Result = TypeVar("Result")

_POLL_SECONDS = 0.04  # Between looks at the event that cancels.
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
    """Reaches the files under `url`, by names relative to it.

    It is safe to share among threads, and to go on using after a fork. Every failure is a
    StorageError, and a MissingFileError if there is no such file.
    """

    def __init__(self, url: str, options: RemoteOptions | None = None) -> None:
        self.url = url
        self.options = options or RemoteOptions()
        # By process, so that a forked child meets neither its parent's lock nor its connections.
        self._locks: dict[int, threading.Lock] = {}
        self._clients: dict[int, Future[Client]] = {}

    def label(self, name: str = "") -> str:
        """Return a file's URL without its credentials, for messages."""
        return urls.redact(urls.join(self.url, name))

    def client(self) -> Client:
        """Return this process's client, connecting first if need be."""
        try:
            return retry_with_backoff(lambda: self._connected(None), self.options.retries)
        except Exception as error:
            place = f"{self.label()} cannot be opened"
            raise self._explain(error, "", place, self.options.retries + 1) from None

    def ask(
        self,
        request: Operation,
        name: str,
        *details: Any,
        size: int = 0,
        cancelled: threading.Event | None = None,
    ) -> Any:
        """Make a request until it succeeds or the retries are spent, and return its result.

        `size` is the number of bytes that it moves, if known, and lengthens the time-out.
        """
        timeout, connected = self.options.timeout * (1 + size // _BYTES_PER_TIMEOUT), False
        tries = 0

        def attempt() -> Any:
            nonlocal connected, tries
            tries += 1
            client = self._connected(cancelled)
            connected = True
            try:
                return _wait_for(client.submit(request, name, *details), timeout, cancelled)
            except Exception as error:
                if request == "read_range" and status_of(error) == PAST_THE_END:
                    return b""
                raise

        try:
            return retry_with_backoff(attempt, self.options.retries, cancelled)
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
                future = self._clients[process] = run_detached(lambda: connect(url, options))
        return _wait_for(future, max(self.options.timeout, _TIME_TO_CONNECT), cancelled)

    def _explain(self, error: Exception, name: str, place: str, tries: int) -> StorageError:
        if isinstance(error, CancelledError):
            return StorageError(f"reading {self.label(name)} was cancelled.")
        if isinstance(error, FileNotFoundError):
            return MissingFileError(f"{self.label(name)} does not exist.")
        reason = urls.redact_quotes(str(error) or type(error).__name__, urls.join(self.url, name))
        if isinstance(error, StorageError):
            return StorageError(f"{place}: {reason}")
        if is_permanent(error):
            cure = "Check the URL, the storage options, the credentials and what they permit."
        elif is_throttling(error):
            cure = (
                f"That was try {tries} of {tries}. The server is overloaded or unavailable: "
                "use fewer workers, or try again later."
            )
        else:
            cure = f"That was try {tries} of {tries}. Check the URL, the server and the network."
        return StorageError(f"{place}: {reason}\n{cure}")


_made: weakref.WeakSet[Client] = weakref.WeakSet()
_inherited: list[Client] = []
# A forked child that collected its parent's clients would close the parent's connections.
os.register_at_fork(after_in_child=lambda: _inherited.extend(_made))


def connect(url: str, options: RemoteOptions) -> Client:
    """Make the client that suits `url`, for the threads of this process only."""

    def make() -> tuple[Any, str]:
        # fsspec changes the nested options of a chained URL in place.
        given = {
            name: copy.copy(value) if isinstance(value, dict) else value
            for name, value in (options.storage_options or {}).items()
        }
        # A shared instance would keep old credentials, and pass our settings on to its users.
        files, root = fsspec.core.url_to_fs(url, **given | {"skip_instance_cache": True})
        return files, root

    try:
        files, root = make()
    except ImportError as error:
        if "s3fs" in f"{error} {error.__cause__}":
            raise StorageError("S3 needs s3fs.\nRun: pip install s3fs") from error
        raise StorageError(str(error)) from error
    except (KeyError, TypeError, ValueError) as error:
        raise StorageError(f"{error}\nCheck the URL and the storage options.") from error
    client: Client
    protocols = {files.protocol} if isinstance(files.protocol, str) else set(files.protocol)
    if not files.async_impl or "::" in url.partition("://")[0]:  # A cache poses as its target.
        client = BlockingClient(files, root, lambda: make()[0])
    elif "s3" in protocols:
        from shardprep.storage.s3 import S3Client

        client = S3Client(files, root, options.timeout)
    elif protocols & {"http", "https"}:
        from shardprep.storage.web import WebClient

        client = WebClient(files, root)
    else:
        client = AsyncClient(files, root)
    _made.add(client)
    return client


def _wait_for(future: Future[Result], timeout: float, cancelled: threading.Event | None) -> Result:
    """Return the future's result. If the wait ends in any other way, the future is cancelled."""
    deadline = time.monotonic() + timeout
    try:
        while (left := deadline - time.monotonic()) > 0:
            try:
                future.exception(min(left, _POLL_SECONDS if cancelled else 3600))
            except TimeoutError:
                if cancelled and cancelled.is_set():
                    raise CancelledError from None
            else:
                return future.result()
        raise TimeoutError(f"no complete reply within {timeout:g} s")
    finally:
        future.cancel()
