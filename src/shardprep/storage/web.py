"""The HTTP client.

fsspec's own methods will not do: they take a whole file for a range, and any fault for absence.
"""

import inspect
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from shardprep.errors import StorageError
from shardprep.storage import urls
from shardprep.storage.clients import (
    PARTIAL,
    PAST_THE_END,
    READ_ONLY,
    AsyncClient,
    checked_range,
    range_header,
    whole_seconds_ns,
)
from shardprep.storage.folder import FileStat

_NO_LIMIT = aiohttp.ClientTimeout()  # The caller keeps the time.
_OF_A_SESSION = frozenset(inspect.signature(aiohttp.ClientSession).parameters)
_OF_A_REQUEST = frozenset({
    "allow_redirects", "auth", "auto_decompress", "chunked", "compress", "cookies", "data",
    "expect100", "fingerprint", "headers", "json", "max_field_size", "max_line_size",
    "max_redirects", "middlewares", "params", "proxy", "proxy_auth", "proxy_headers",
    "raise_for_status", "read_bufsize", "read_until_eof", "server_hostname", "skip_auto_headers",
    "ssl", "ssl_context", "timeout", "trace_request_ctx", "verify_ssl",
})  # fmt: skip


class WebClient(AsyncClient):
    """Reads from a web server, and warns once if the server ignores ranges."""

    writable = False
    _warned = False

    def __init__(self, files: Any, root: str) -> None:
        super().__init__(files, root)
        # A job has one set of options, so those of its bucket come here too.
        files.kwargs = {k: v for k, v in files.kwargs.items() if k in _OF_A_REQUEST}
        files.client_kwargs = {k: v for k, v in files.client_kwargs.items() if k in _OF_A_SESSION}

    async def read(self, path: str) -> bytes:
        async with self._get(path) as reply:
            return bytes(await reply.read())

    async def read_range(self, path: str, start: int, stop: int) -> bytes:
        async with self._get(path, range_header(start, stop)) as reply:
            if reply.status == PAST_THE_END:
                return b""
            if reply.status == PARTIAL:
                data = await reply.read()
                return checked_range(data, reply.headers.get("Content-Range"), start, stop)
            if start and not self._warned:
                self._warned = True
                warnings.warn(
                    f"{urls.redact(self._root)} is on a server that ignores ranges, so each read "
                    "downloads its file from the start. Use another server, or copy the files.",
                    stacklevel=1,
                )
            return await _cut(reply.content, start, stop)

    async def size(self, path: str) -> int:
        return (await self.stat(path)).size

    async def links(self, path: str) -> list[str]:
        self._files.invalidate_cache()
        return list(await self._files._ls(path, detail=False))

    async def entries(self, path: str) -> list[tuple[str, FileStat]]:
        raise StorageError("a web server cannot list its files.\nName them in a manifest.")

    async def remove(self, path: str) -> None:
        raise StorageError(READ_ONLY)

    async def stat(self, path: str) -> FileStat:
        async with self._get(path, range_header(0, 1)) as reply:  # A token may allow only GET.
            modified = whole_seconds_ns(reply.headers.get("Last-Modified"))
            if reply.status == PAST_THE_END:
                return FileStat(0, modified)
            total = reply.headers.get("Content-Length", "")
            if reply.status == PARTIAL:
                total = reply.headers.get("Content-Range", "").rpartition("/")[2]
                await reply.read()  # Keeps the connection open.
            if not total.isdigit():
                raise StorageError("the server does not tell its size.\nUse another server.")
            return FileStat(int(total), modified)

    @asynccontextmanager
    async def _get(self, path: str, span: str | None = None) -> AsyncIterator[Any]:
        options = {"timeout": _NO_LIMIT, **self._files.kwargs}
        if span:
            own = {"Range": span, "Accept-Encoding": "identity"}
            options["headers"] = {**options.get("headers", {}), **own}
        session = await self._files.set_session()
        try:
            async with session.get(self._files.encode_url(path), **options) as reply:
                if reply.status in (404, 410):
                    raise FileNotFoundError(path)
                if reply.status != PAST_THE_END or not span:
                    reply.raise_for_status()
                yield reply
        except aiohttp.ClientResponseError as error:
            if error.__cause__:  # aiohttp gives a garbled reply the status 400.
                raise OSError(f"the reply is malformed: {error.message}") from None
            raise
        except ValueError as error:  # A malformed URL, or a certificate that is not trusted.
            raise StorageError(f"{error}\nCheck the URL and the storage options.") from error


async def _cut(stream: aiohttp.StreamReader, start: int, stop: int) -> bytes:
    """Cut a range from a whole file, which is read no further than needed."""
    pieces, position = [], 0
    while position < stop and (piece := await stream.read(stop - position)):
        if position + len(piece) > start:
            pieces.append(piece[max(start - position, 0) :])
        position += len(piece)
    return b"".join(pieces)
