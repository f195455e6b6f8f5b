"""What it takes to read files at URLs as if they were on a disk."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from shardprep.errors import ShardprepError
from shardprep.interface import FileStamp
from shardprep.media.files import changed, explain_fault
from shardprep.storage.sources import local_copy, read_source, stat_source
from shardprep.storage.urls import is_url, local_path, redact, redact_quotes


class RemoteBytes:
    """Keeps the last reply, of at least `ahead` bytes, so that reads near it cost no request."""

    def __init__(self, url: str, size: int, ahead: int) -> None:
        self._url, self._size, self._ahead = url, size, ahead
        self._held_at, self._held = 0, b""

    def read(self, offset: int, count: int) -> bytes:
        stop = min(offset + count, self._size)
        if stop <= offset:
            return b""
        held_to = self._held_at + len(self._held)
        if not self._held_at <= offset <= held_to:
            self._held_at, self._held = offset, self._fetch(offset, stop)
        elif stop > held_to:
            kept = max(offset - self._ahead, self._held_at)
            self._held = self._held[kept - self._held_at :] + self._fetch(held_to, stop)
            self._held_at = kept
        return self._held[offset - self._held_at : stop - self._held_at]

    def _fetch(self, start: int, stop: int) -> bytes:
        stop = min(max(stop, start + self._ahead), self._size)
        if len(data := read_source(self._url, start, stop)) < stop - start:
            raise changed(self._url)
        return data


def check_stamp(path: str, stamp: FileStamp) -> None:
    """The job fails unless the file, at a path or a URL, is the one that the scan saw."""
    if (found := stat_source(path)) is None:
        raise explain_fault(redact(path), OSError(errno.ENOENT, os.strerror(errno.ENOENT)))
    if (found.size, found.modified_ns) != (stamp.size, stamp.modified_ns):
        raise changed(path)


def checked_copy(path: str, stamp: FileStamp, scratch: str) -> str:
    copy = local_copy(path, scratch)
    check_stamp(path, stamp)
    return copy


def absolute(path: str) -> str:
    return path if is_url(path) else os.path.join(os.getcwd(), local_path(path))


def hide_secrets(text: str, paths: Iterable[Any]) -> str:
    """A message without the logins and queries of those paths that are URLs."""
    for path in map(str, paths):
        if is_url(path) and redact(path) != path:
            text = redact_quotes(text, path)
    return text


@contextmanager
def hiding_secrets(*paths: Any) -> Iterator[None]:
    try:
        yield
    except ShardprepError as error:
        error.args = (hide_secrets(str(error), paths),)
        raise
