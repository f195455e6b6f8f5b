"""What a client does, and how it does so on any asynchronous file system."""

import asyncio
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import IO, Any, Literal

from shardprep.storage import urls
from shardprep.storage.source_stat import SourceStat, stat_of

# Each is a method of the asynchronous clients. Only the first line is common to all.
Request = (
    Literal["read", "read_range", "size", "stat", "entries", "put", "remove"]
    | Literal["links"]
    | Literal["page", "begin_upload", "put_piece", "finish_upload", "abort_upload"]
    | Literal["unfinished_uploads"]
)

READ_ONLY = "this kind of storage can only be read.\nWrite to a disk or a bucket."
PAST_THE_END = 416
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")


class Client(ABC):
    is_s3 = False
    writable = True

    @abstractmethod
    def submit(self, request: Request, name: str, *details: Any) -> Future[Any]:
        """Start one request, from any thread."""

    def in_directory_bucket(self, name: str) -> bool:
        """Whether it is in an S3 directory bucket, which lists its keys in no order."""
        return False


class AsyncClient(Client):
    """Runs requests on fsspec's event loop, where cancelling one closes its connection."""

    def __init__(self, files: Any, root: str) -> None:
        self._files = files
        self._root = root

    def submit(self, request: Request, name: str, *details: Any) -> Future[Any]:
        coroutine = getattr(self, request)(urls.join(self._root, name), *details)
        return asyncio.run_coroutine_threadsafe(coroutine, self._files.loop)

    async def read(self, path: str) -> bytes:
        return bytes(await self._files._cat_file(path))

    async def read_range(self, path: str, start: int, stop: int) -> bytes:
        return bytes(await self._files._cat_file(path, start=start, end=stop))

    async def size(self, path: str) -> int:
        self._files.invalidate_cache()  # Given the path, Azure would keep its folder's listing.
        return int(await self._files._size(path))

    async def stat(self, path: str) -> SourceStat:
        self._files.invalidate_cache()
        return stat_of(await self._files._info(path))

    async def entries(self, path: str) -> list[tuple[str, SourceStat]]:
        self._files.invalidate_cache()
        return entries_of(path, await self._files._ls(path, detail=True))

    async def put(self, path: str, file: IO[bytes], size: int) -> None:
        """These are object stores, in which an upload appears only when it is complete."""
        file.seek(0)  # On macOS, opening the path below shares this position.
        await self._files._put_file(f"/dev/fd/{file.fileno()}", path)

    async def remove(self, path: str) -> None:
        await self._files._rm_file(path)


def entries_of(folder: str, infos: Iterable[Mapping[str, Any]]) -> list[tuple[str, SourceStat]]:
    """From fsspec's listing, which can include the folder's own marker."""
    found = {
        posixpath.basename(info["name"].rstrip("/")): stat_of(info)
        for info in infos
        if info["name"].strip("/") != folder.strip("/")
    }
    return [(name + "/" * stat.is_folder, stat) for name, stat in found.items()]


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
