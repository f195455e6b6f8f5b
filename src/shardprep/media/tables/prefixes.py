"""Digests of a text file up to given offsets, which do not depend on how it is stored."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_hexdigest

from shardprep.media.tables.text_file import TextFile

_WINDOW_BYTES = 1 << 16


class Prefix(NamedTuple):
    size: int
    """Less than was asked for, if the file is shorter."""
    digest: str
    """Of its start, its end, and ever sparser windows between: 3 MB of a terabyte."""
    ends_a_line: bool
    """False if the file's next bytes add to the prefix's last line."""


def prefixes(file: TextFile, sizes: Iterable[int]) -> dict[int, Prefix]:
    """A streamed file is read once for all the sizes, as far as the largest."""
    ascending = sorted(set(sizes))
    found = _in_passing(file, ascending) if file.streamed else (_sought(file, n) for n in ascending)
    return dict(zip(ascending, found, strict=True))


def _sought(file: TextFile, size: int) -> Prefix:
    size = min(size, file.stamp.size)
    ranges = [*_windows(size), (max(size - _WINDOW_BYTES, 0), size), (size, size + _WINDOW_BYTES)]
    *windows, tail, following = file.read_ranges(ranges)
    return _prefix(size, xxh3_64_hexdigest(b"".join(windows)), tail, following)


def _in_passing(file: TextFile, sizes: list[int]) -> Iterator[Prefix]:
    chunks, windows = file.chunks(), xxh3_64()
    at, tail, held = 0, b"", b""
    for size in sizes:
        while at < size and (held := held or next(chunks, b"")):
            piece, held = held[: size - at], held[size - at :]
            for start, stop in _windows(at + len(piece)):
                if stop > at:
                    windows.update(piece[max(start - at, 0) : stop - at])
            tail = (tail + piece[-_WINDOW_BYTES:])[-_WINDOW_BYTES:]
            at += len(piece)
        while len(held) < _WINDOW_BYTES and (more := next(chunks, b"")):
            held += more
        yield _prefix(at, windows.hexdigest(), tail, held[:_WINDOW_BYTES])


def _windows(size: int) -> Iterator[tuple[int, int]]:
    start = 0
    while start < size:
        yield start, min(start + _WINDOW_BYTES, size)
        start += max(_WINDOW_BYTES, start // 2)


def _prefix(size: int, windows: str, tail: bytes, following: bytes) -> Prefix:
    ends_a_line = tail.endswith(b"\n") or following.lstrip(b"\r")[:1] in (b"", b"\n")
    return Prefix(size, windows + xxh3_64_hexdigest(tail), ends_a_line)
