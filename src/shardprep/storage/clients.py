"""Single requests to fsspec's file systems. Time-outs and retries are left to `Connection`.

`AsyncClient` and `BlockingClient` serve any file system; S3 and HTTP have clients of their own.
The methods such as `_cat_file` are fsspec's documented coroutines, despite their underscores.
"""

import asyncio
import os
import posixpath
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import IO, Any, Literal

import fsspec
from fsspec.archive import AbstractArchiveFileSystem

from shardprep.errors import StorageError
from shardprep.storage import urls
from shardprep.storage.folder import FOLDER, FileStat
from shardprep.storage.threads import run_detached

# Each is a method of the asynchronous clients. Only the first line is common to all.
Operation = (
    Literal["read", "read_range", "size", "stat", "entries", "put", "remove"]
    | Literal["links"]
    | Literal["page", "begin_upload", "put_piece", "finish_upload", "abort_upload"]
    | Literal["unfinished_uploads"]
)

READ_ONLY = "this kind of storage can only be read.\nWrite to a disk or a bucket."
PARTIAL, PAST_THE_END = 206, 416
_COPIED_AT_ONCE = 4 * 2**20
# The names under which fsspec's back ends report the time of the last change.
_TIME_NAMES = ("LastModified", "last_modified", "mtime", "updated", "modificationTime", "created")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")


class Client(ABC):
    """Sends requests about the files under one URL, for the threads of one process."""

    is_s3 = False
    writable = True

    @abstractmethod
    def submit(self, request: Operation, name: str, *details: Any) -> Future[Any]:
        """Start one request, from any thread."""

    def in_directory_bucket(self, name: str) -> bool:
        """Return whether it is in an S3 directory bucket, which lists its keys in no order."""
        return False


class AsyncClient(Client):
    """Runs requests on fsspec's event loop, where cancelling one closes its connection."""

    def __init__(self, files: Any, root: str) -> None:
        self._files = files
        self._root = root

    def submit(self, request: Operation, name: str, *details: Any) -> Future[Any]:
        coroutine = getattr(self, request)(urls.join(self._root, name), *details)
        return asyncio.run_coroutine_threadsafe(coroutine, self._files.loop)

    async def read(self, path: str) -> bytes:
        return bytes(await self._files._cat_file(path))

    async def read_range(self, path: str, start: int, stop: int) -> bytes:
        return bytes(await self._files._cat_file(path, start=start, end=stop))

    async def size(self, path: str) -> int:
        self._files.invalidate_cache()  # Given the path, Azure would keep its folder's listing.
        return int(await self._files._size(path) or 0)  # Azure gives a folder no size.

    async def stat(self, path: str) -> FileStat:
        self._files.invalidate_cache()
        return stat_of(await self._files._info(path))

    async def entries(self, path: str) -> list[tuple[str, FileStat]]:
        self._files.invalidate_cache()
        return entries_of(path, await self._files._ls(path, detail=True))

    async def put(self, path: str, file: IO[bytes], size: int) -> None:
        """Upload in place. In an object store, a file appears only when it is complete."""
        file.seek(0)  # On macOS, opening the path below shares this position.
        await self._files._put_file(f"/dev/fd/{file.fileno()}", path)

    async def remove(self, path: str) -> None:
        await self._files._rm_file(path)


class BlockingClient(Client):
    """Gives each request a thread and an instance of its own, as few of them are thread-safe.

    Instances are used again. A stalled request keeps its thread until the call returns.
    """

    def __init__(self, files: Any, root: str, make: Callable[[], Any]) -> None:
        self._idle = [files]
        self._root = root
        self._make = make
        self.writable = not isinstance(files, AbstractArchiveFileSystem)

    def submit(self, request: Operation, name: str, *details: Any) -> Future[Any]:
        return run_detached(lambda: self._run(request, urls.join(self._root, name), details))

    def _run(self, request: Operation, path: str, details: tuple[Any, ...]) -> Any:
        files = self._take()
        try:
            result = _ask(files, request, path, details)
        except NotImplementedError:
            if request in ("put", "remove"):
                raise StorageError(READ_ONLY) from None
            raise
        except FileNotFoundError:
            self._idle.append(files)  # After any other error, its connection may be broken.
            raise
        self._idle.append(files)
        return result

    def _take(self) -> Any:
        with suppress(IndexError):
            return self._idle.pop()
        return self._make()


def _ask(files: Any, request: Operation, path: str, details: tuple[Any, ...]) -> Any:
    if request == "put":
        return _put(files, path, *details)
    if request == "remove":
        return files.rm_file(path)
    if request == "read":
        return bytes(files.cat_file(path))
    if request == "read_range":
        # The inherited method opens a buffered file, which would read megabytes ahead.
        inherited = type(files).cat_file is fsspec.AbstractFileSystem.cat_file
        options = {"cache_type": "none"} if inherited else {}
        return bytes(files.cat_file(path, start=details[0], end=details[1], **options))
    files.invalidate_cache()  # Given the path, FTP would keep its folder's listing.
    if request == "entries":
        return entries_of(path, files.ls(path, detail=True))
    return int(files.size(path) or 0) if request == "size" else stat_of(files.info(path))


def _put(files: Any, path: str, file: IO[bytes], size: int) -> None:
    """Write under another name and then rename, since here a file shows while it grows."""
    folder = posixpath.dirname(path)
    temporary = posixpath.join(folder, f".{secrets.token_hex(16)}.part")
    files.makedirs(folder, exist_ok=True)
    try:
        with files.open(temporary, "wb") as target:
            for start in range(0, size, _COPIED_AT_ONCE):
                target.write(os.pread(file.fileno(), _COPIED_AT_ONCE, start))
        files.mv(temporary, path)
    except BaseException:
        with suppress(Exception):
            files.rm_file(temporary)
        raise


def entries_of(folder: str, infos: Iterable[Mapping[str, Any]]) -> list[tuple[str, FileStat]]:
    """Convert fsspec's listing, without the folder's own marker. Folders' names end in `/`."""
    found = {
        posixpath.basename(info["name"].rstrip("/")): stat_of(info)
        for info in infos
        if info["name"].strip("/") != folder.strip("/")
    }
    return [(name + "/" * stat.is_folder, stat) for name, stat in found.items()]


def range_header(start: int, stop: int) -> str:
    return f"bytes={start}-{stop - 1}"


def checked_range(data: bytes, content_range: str | None, start: int, stop: int) -> bytes:
    """Return a partial reply's body, or raise OSError if it is not what was asked for."""
    if found := _CONTENT_RANGE.fullmatch(content_range or ""):
        first, last, total = found.groups()
        end = int(last) + 1 if total == "*" else min(stop, int(total))
        if (int(first), len(data)) == (start, end - start):
            return data
    raise OSError(
        f"asked for bytes {start}-{stop - 1}, and got {len(data)} marked {content_range!r}"
    )


def stat_of(info: Mapping[str, Any]) -> FileStat:
    """Convert one of fsspec's descriptions of a file."""
    if info["type"] == "directory":
        return FOLDER
    time = next((info[name] for name in _TIME_NAMES if info.get(name)), None)
    return FileStat(int(info["size"] or 0), whole_seconds_ns(time))


def whole_seconds_ns(time: object) -> int:
    """Cut a time to whole seconds, as S3 lists milliseconds but omits them for one object."""
    if isinstance(time, str):
        time = _parse_time(time)
    if isinstance(time, datetime):
        time = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if not isinstance(time, int | float):
        return 0
    return int(time / 1000 if time > 1e11 else time) * 10**9  # HDFS counts milliseconds.


def _parse_time(text: str) -> datetime | None:
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        try:
            return parse(text)
        except ValueError:
            continue
    return None
