"""Check a PDF's compressed streams. pdfium draws what it can of a damaged one, and says nothing."""

import re
import zlib

_STREAM = re.compile(rb">>\s*stream\r?\n")
_ONLY_OR_FIRST_FLATE = re.compile(rb"/Filter\s*\[?\s*/FlateDecode")
_LENGTH = re.compile(rb"/Length\s+(\d{1,15}+)(?!\s+\d+\s+R)")
_END = re.compile(rb"\s{0,4}endstream")
_FLUSHED = b"\0\0\xff\xff"  # Some writers stop here, with all of the content written.
_AT_ONCE = 1 << 14  # It inflates to 17 MB at most.


def first_damaged_stream(data: bytes) -> int | None:
    """Its offset in a file that is not encrypted."""
    at = 0
    while found := _STREAM.search(data, at):
        start = found.end()
        entries = data[max(data.rfind(b"obj", at, start), at) : start]
        length = _LENGTH.search(entries)
        stop = start + int(length[1]) if length else len(data)
        if not _END.match(data, stop) and (stop := data.find(b"endstream", start)) < 0:
            return start
        if _ONLY_OR_FIRST_FLATE.search(entries) and not _inflates(data[start:stop]):
            return start
        at = stop
    return None


def _inflates(stream: bytes) -> bool:
    inflater, checksum = zlib.decompressobj(-zlib.MAX_WBITS), 1
    body = stream.rstrip(b"\r\n")
    if body.endswith(_FLUSHED):
        stream = body
    try:
        for at in range(2, len(stream), _AT_ONCE):
            checksum = zlib.adler32(inflater.decompress(stream[at : at + _AT_ONCE]), checksum)
            if inflater.eof:
                given = (inflater.unused_data + stream[at + _AT_ONCE : at + _AT_ONCE + 4])[:4]
                return len(given) < 4 or int.from_bytes(given, "big") == checksum
    except zlib.error:
        return False
    return not body or body.endswith(_FLUSHED)
