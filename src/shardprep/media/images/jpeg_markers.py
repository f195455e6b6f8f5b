"""Read the structure of a JPEG file without decoding it."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from shardprep.errors import BadInputError

START = b"\xff\xd8"
END = b"\xff\xd9"
DAMAGED = "the JPEG data is truncated or damaged"

_END, _SCAN, _JFIF, _EXIF_OR_XMP, _ADOBE = 0xD9, 0xDA, 0xE0, 0xE1, 0xEE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
# The JFIF and Adobe segments name the colour space, so they are more than metadata.
_METADATA = frozenset([*range(0xE0, 0xF0), 0xFE]) - {_JFIF, _ADOBE}
_EXIF = b"Exif\0\0"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
# Searching for this passes over coded data, restart markers, padding and stray bytes alike.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")


@dataclass(frozen=True, slots=True)
class JpegHeader:
    size: tuple[int, int]
    channels: int
    single_scan: bool
    exif: bytes
    xmp: bytes


def read_header(data: bytes) -> JpegHeader:
    """What a JPEG says of itself before its first scan."""
    frame, exif, xmp = None, b"", b""
    for marker, start, end in _segments(data):
        if marker == _EXIF_OR_XMP:
            if data.startswith(_EXIF, start + 4):
                exif += data[start + 4 + len(_EXIF) : end]
            elif data.startswith(_XMP, start + 4):
                xmp = data[start + 4 + len(_XMP) : end]
        elif marker in _FRAMES and frame is None and end - start >= 10:
            frame = (marker, *struct.unpack_from(">HHB", data, start + 5))
        elif marker == _SCAN and frame and end - start >= 5:
            kind, height, width, channels = frame
            single_scan = kind in _SEQUENTIAL_FRAMES and data[start + 4] == channels
            return JpegHeader((width, height), channels, single_scan, exif, xmp)
    raise BadInputError(DAMAGED)


def bare_image(data: bytes) -> tuple[bytes, bool]:
    """The first image up to its end marker, without metadata, and whether it has that marker."""
    kept = [START]
    for marker, start, end in _segments(data):
        if marker == _SCAN:
            stop = next((at for m, at, _ in _segments(data, start) if m == _END), None)
            return b"".join([*kept, data[start:stop]]), stop is not None
        if marker not in _METADATA:
            kept.append(data[start:end])
    raise BadInputError(DAMAGED)


def _segments(data: bytes, position: int = len(START)) -> Iterator[tuple[int, int, int]]:
    """Each whole segment's marker, start and end, as far as the end marker."""
    while found := _MARKER.search(data, position):
        start = found.start()
        marker = data[start + 1]
        if marker == _END:
            yield marker, start, start + 2
            return
        position = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
        if position > len(data):
            return
        yield marker, start, position
