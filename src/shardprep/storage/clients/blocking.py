"""File systems whose calls block, such as SFTP, archives and fsspec's caches."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import fsspec

from shardprep.storage import urls
from shardprep.storage.clients.client import Client, Request
from shardprep.storage.patience import in_thread


class BlockingClient(Client):
    """Gives each request a thread and an instance of its own, as few of them are thread-safe.

    Instances are used again. A stalled request keeps its thread until the call returns.
    """

    def __init__(self, files: Any, root: str, make: Callable[[], Any]) -> None:
        self._idle = [files]
        self._root = root
        self._make = make

    def submit(self, request: Request, name: str, *span: int) -> Future[Any]:
        return in_thread(lambda: self._run(request, urls.join(self._root, name), span))

    def _run(self, request: Request, path: str, span: tuple[int, ...]) -> Any:
        files = self._take()
        try:
            result = _ask(files, request, path, span)
        except FileNotFoundError:
            self._idle.append(files)  # After any other error, its connection may be broken.
            raise
        self._idle.append(files)
        return result

    def _take(self) -> Any:
        with suppress(IndexError):
            return self._idle.pop()
        return self._make()


def _ask(files: Any, request: Request, path: str, span: tuple[int, ...]) -> Any:
    if request == "read":
        return bytes(files.cat_file(path))
    if request == "read_range":
        # The inherited method opens a buffered file, which would read megabytes ahead.
        inherited = type(files).cat_file is fsspec.AbstractFileSystem.cat_file
        options = {"cache_type": "none"} if inherited else {}
        return bytes(files.cat_file(path, start=span[0], end=span[1], **options))
    files.invalidate_cache(path)
    return int(files.size(path)) if request == "size" else list(files.ls(path, detail=False))
