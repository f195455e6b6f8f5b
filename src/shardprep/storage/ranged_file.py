"""A file at a URL as Python's own files are."""

import io
from collections.abc import Callable
from typing import Any

FIRST_AHEAD = 64 * 1024
MOST_AHEAD = 16 * 2**20
_GROWTH = 4


class RangedFile(io.RawIOBase):
    """Reads ahead, further with each read that goes on about where the last one ended."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, name: str) -> None:
        self.name = name
        self._fetch = fetch
        self._size = size
        self._position = self._held_at = 0
        self._held = memoryview(b"")
        self._ahead = FIRST_AHEAD

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(22, "cannot seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        data = self._take(len(out))
        out[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._take(self._size), b""))

    def close(self) -> None:
        self._held = memoryview(b"")
        super().close()

    def _take(self, count: int) -> memoryview:
        start = self._position
        if start >= self._size or not count:
            return memoryview(b"")
        gap = start - (self._held_at + len(self._held))
        if start < self._held_at or gap >= 0:
            # Skipping a little, as from one tar header to the next, still counts as going on.
            goes_on = self._held and 0 <= gap <= max(self._ahead, MOST_AHEAD // 16)
            self._ahead = min(self._ahead * _GROWTH, MOST_AHEAD) if goes_on else FIRST_AHEAD
            stop = min(start + max(count, self._ahead), self._size)
            self._held, self._held_at = memoryview(self._fetch(start, stop)), start
        data = self._held[start - self._held_at :][:count]
        self._position += len(data)
        return data
