"""Reading the lines that start in a range of bytes, so that ranges can be cut by arithmetic."""

import weakref
from collections.abc import Callable

from shardprep.media.tables.lines import ENDING_AND_MARK
from shardprep.media.tables.text_file import TextFile
from shardprep.sources.stamps import check_stamp
from shardprep.storage.files import RemoteBytes

_SEARCH_BYTES = 1 << 13
_LEAST_STEP = 8 << 20


class LineRanges:
    """Any order of ranges gives the same lines. In a streamed file, going back starts it again.

    If the file is `ranged`, threads may read at once, and a range is one request as a rule.
    """

    def __init__(self, file: TextFile) -> None:
        self._stamp = file.stamp
        self._longest = file.limits.max_line_length + ENDING_AND_MARK
        self._kept = None if file.ranged else _Streamed(file) if file.streamed else _Seekable(file)

    def read(self, start: int, stop: int) -> tuple[int, bytes]:
        """The first line's offset, and the lines with their endings. Overlong ones may be cut."""
        step = max(self._longest, _LEAST_STEP)
        parts = (self._part(at, min(at + step, stop)) for at in range(start, stop, step))
        filled = [part for part in parts if part[1]] or [(stop, b"")]
        return filled[0][0], b"".join(data for _, data in filled)

    def _part(self, start: int, stop: int) -> tuple[int, bytes]:
        read: Callable[[int, int], bytes]
        if self._kept:
            self._kept.begin_at(max(start - 1, 0))
            read = self._kept.read
        else:
            ahead = stop - start + 2 * _SEARCH_BYTES
            read = RemoteBytes(self._stamp.path, self._stamp.size, ahead).read
            read(max(start - 1, 0), 1)
        first = _line_start_from(start, stop, read)
        if first >= stop:
            return first, b""
        bound = stop + self._longest
        data = read(first, (end := _line_start_from(stop, bound, read)) - first)
        return first, data + b"\n" if end >= bound and not data.endswith(b"\n") else data


def _line_start_from(offset: int, bound: int, read: Callable[[int, int], bytes]) -> int:
    """The search gives up once it has passed `bound`."""
    if offset == 0:
        return 0
    at = offset - 1
    while at < bound and (piece := read(at, _SEARCH_BYTES)):
        if end := piece.find(b"\n") + 1:
            return at + end
        at += len(piece)
    return at


class _Seekable:
    def __init__(self, file: TextFile) -> None:
        self._stamp = file.stamp
        self._file = file.open()
        weakref.finalize(self, self._file.close)

    def begin_at(self, offset: int) -> None:
        check_stamp(self._stamp.path, self._stamp)

    def read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(max(min(size, self._stamp.size - offset), 0))


class _Streamed:
    """Holds what has been read since the last `begin_at`."""

    def __init__(self, file: TextFile) -> None:
        self._file = file
        self._chunks = file.chunks()
        self._held = bytearray()
        self._base = 0

    def begin_at(self, offset: int) -> None:
        if offset < self._base:
            self._restart()
        while self._base + len(self._held) < offset:
            self._base += len(self._held)
            self._held.clear()
            if not self._draw():
                return
        del self._held[: offset - self._base]
        self._base = offset

    def read(self, offset: int, size: int) -> bytes:
        at = offset - self._base
        while len(self._held) < at + size and self._draw():
            pass
        with memoryview(self._held) as held:
            return bytes(held[at : at + size])

    def _restart(self) -> None:
        self._chunks = self._file.chunks()
        self._held = bytearray()
        self._base = 0

    def _draw(self) -> bool:
        try:
            chunk = next(self._chunks, b"")
        except BaseException:
            self._restart()  # A failed generator would look like the end of the file to a retry.
            raise
        self._held += chunk
        return bool(chunk)
