"""Where a member lies in its archive, and how its bytes become its content."""

import bz2
import lzma
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from shardprep.errors import BadInputError

ReadRange = Callable[[int, int], bytes]

_LOCAL_HEADER = struct.Struct("<4s22xHH")  # The signature, and the lengths of two fields after it.
_ENOUGH_FOR_A_HEAD = (16 * 1024, 2**20)  # bzip2 gives nothing before a block of 900 kB ends.
_LZMA_MEMORY = 300 * 2**20
_DAMAGED = "its data in the zip is damaged"


class Span(NamedTuple):
    start: int
    stop: int
    size: int
    """Of the content."""
    method: int | None = None
    """A zip's way of compression. The span then starts with the member's own header."""
    crc: int = 0


class Member(NamedTuple):
    name: str
    span: Span
    problem: str | None = None
    wanted: bool = False
    measure: Any = None


def content_of(span: Span, read: ReadRange, count: int | None = None) -> bytes:
    """All of it, or its first bytes unchecked. No more is ever made than the size that it gives."""
    partly = count is not None and count < span.size
    if span.method is None:
        return read(span.start, span.start + count if count and partly else span.stop)
    header = read(span.start, min(span.start + _LOCAL_HEADER.size, span.stop))
    if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK\x03\x04"):
        raise BadInputError(f"its header at byte {span.start:,} of the zip is damaged")
    start = span.start + len(header) + sum(_LOCAL_HEADER.unpack(header)[1:])
    if count and partly:
        for enough in _ENOUGH_FOR_A_HEAD:
            head = _unpack(span, read(start, min(start + enough, span.stop)), count)
            if len(head) == count:
                return head
    stored = span.method == zipfile.ZIP_STORED
    data = _unpack(span, read(start, span.stop), span.size + (not stored))
    if len(data) > span.size:
        raise BadInputError(f"it holds more than the {span.size:,} bytes that the zip gives")
    if len(data) < span.size or zlib.crc32(data) != span.crc:
        raise BadInputError(f"{_DAMAGED}: the CRC does not match")
    return data[:count]


def _unpack(span: Span, data: bytes, most: int) -> bytes:
    try:
        if span.method == zipfile.ZIP_DEFLATED:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, most)
        if span.method == zipfile.ZIP_BZIP2:
            return bz2.BZ2Decompressor().decompress(data, most)
        if span.method == zipfile.ZIP_LZMA:
            # A zip has the settings of an .lzma file's header, but not the size that ends it.
            alone = data[4:9] + b"\xff" * 8 + data[9:]
            decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE, _LZMA_MEMORY)
            return decompressor.decompress(alone, min(most, span.size))
    except (zlib.error, lzma.LZMAError, OSError):  # The last is bzip2's.
        raise BadInputError(_DAMAGED) from None
    return data[:most]
