"""What a client does, and how it does so on any asynchronous file system."""

import asyncio
import re
from abc import ABC, abstractmethod
from concurrent.futures import Future
from typing import Any, Literal

from shardprep.storage import urls

# read(name) and read_range(name, start, stop) give bytes, size(name) an int, names(name) paths.
Request = Literal["read", "read_range", "size", "names"]

PAST_THE_END = 416
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")


class Client(ABC):
    @abstractmethod
    def submit(self, request: Request, name: str, *span: int) -> Future[Any]:
        """Start one request, from any thread."""


class AsyncClient(Client):
    """Runs requests on fsspec's event loop, where cancelling one closes its connection."""

    def __init__(self, files: Any, root: str) -> None:
        self._files = files
        self._root = root

    def submit(self, request: Request, name: str, *span: int) -> Future[Any]:
        coroutine = getattr(self, request)(urls.join(self._root, name), *span)
        return asyncio.run_coroutine_threadsafe(coroutine, self._files.loop)

    async def read(self, path: str) -> bytes:
        return bytes(await self._files._cat_file(path))

    async def read_range(self, path: str, start: int, stop: int) -> bytes:
        return bytes(await self._files._cat_file(path, start=start, end=stop))

    async def size(self, path: str) -> int:
        self._files.invalidate_cache(path)
        return int(await self._files._size(path))

    async def names(self, path: str) -> list[str]:
        self._files.invalidate_cache(path)
        return list(await self._files._ls(path, detail=False))


def range_header(start: int, stop: int) -> str:
    return f"bytes={start}-{stop - 1}"


def checked_range(data: bytes, content_range: str | None, start: int, stop: int) -> bytes:
    """The body of a partial reply, if it is what was asked for."""
    if found := _CONTENT_RANGE.fullmatch(content_range or ""):
        first, last, total = found.groups()
        end = int(last) + 1 if total == "*" else min(stop, int(total))
        if (int(first), len(data)) == (start, end - start):
            return data
    raise OSError(
        f"asked for bytes {start}-{stop - 1}, and got {len(data)} marked {content_range!r}"
    )
