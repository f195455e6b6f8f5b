"""Small reads of one file at a URL."""

from shardprep.sources.stamps import changed
from shardprep.storage.sources import read_source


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
