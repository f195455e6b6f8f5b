"""Decode JPEGs: ordinary ones with simplejpeg into reused memory, the rest with Pillow."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from PIL import Image

from shardprep.codecs.image.libraries import check_size, optional, strict_pillow
from shardprep.codecs.image.raster import Buffer, Pixels, Raster
from shardprep.errors import BadInputError

# The libjpeg warnings which mean that it made pixels up.
_LOST_PIXELS = re.compile("premature end of data segment|bad (Huffman|arithmetic)|instead of RST")

_ARBITRARY_CODED_DATA = bytes(range(90, 250, 3))

JPEG_START = b"\xff\xd8"
END = b"\xff\xd9"
JPEG_DAMAGED = "the JPEG data is truncated or damaged"

_END, _SCAN, _JFIF, _EXIF_OR_XMP, _ADOBE = 0xD9, 0xDA, 0xE0, 0xE1, 0xEE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_FRAMES = (0xC2, 0xC6, 0xCA, 0xCE)
# The JFIF and Adobe segments name the colour space, so they are more than metadata.
_METADATA = frozenset([*range(0xE0, 0xF0), 0xFE]) - {_JFIF, _ADOBE}
_EXIF = b"Exif\0\0"
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
# Searching for this passes over coded data, restart markers, padding and stray bytes alike.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")


class JpegDecoder:
    """Gives Pillow's pixels, and refuses a file that Pillow would fill in with grey."""

    def __init__(self, max_pixels: int, buffer: Buffer) -> None:
        self._max_pixels = max_pixels
        self._simplejpeg = optional("simplejpeg")
        self._buffer = buffer

    def decode(self, data: bytes, header: JpegHeader, reduction: int) -> Raster:
        """Decode at 1/`reduction` of the size. The next call may overwrite the result."""
        if not has_every_scan(data, header):
            raise BadInputError(JPEG_DAMAGED)
        width, height = (-(-side // reduction) for side in header.size)
        memory = self._buffer.take(height, width, 1 if header.channels == 1 else 4)
        if self._fill(memory, data, header):
            return self._buffer.raster(memory, reduction)
        return Raster(self._decode_unusual(data, reduction), None, reduction)

    def decode_rgb(self, data: bytes, header: JpegHeader, buffer: Buffer) -> Pixels | None:
        """Decode an ordinary JPEG straight into packed RGB. Any other gives None."""
        memory = buffer.take(header.size[1], header.size[0], 3)
        return memory if has_every_scan(data, header) and self._fill(memory, data, header) else None

    def _fill(self, memory: Pixels, data: bytes, header: JpegHeader) -> bool:
        """Decode to the shape of `memory`, or return False if that is a job for Pillow."""
        if self._simplejpeg is None or header.channels not in (1, 3):
            return False
        height, width, channels = memory.shape
        try:
            self._simplejpeg.decode_jpeg(
                data,
                {1: "GRAY", 3: "RGB", 4: "RGBX"}[channels],
                fastdct=False,
                fastupsample=False,
                # Zero rules out a lower scale that a tiny image's size rounds up from.
                min_height=0 if (width, height) == header.size else height,
                min_width=0 if (width, height) == header.size else width,
                buffer=memory,
                strict=True,
            )
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise BadInputError(JPEG_DAMAGED) from error
            return False
        return True

    def _decode_unusual(self, data: bytes, reduction: int) -> Image.Image:
        # libjpeg reports only its first warning, so a harmless one hides a truncation, and Pillow
        # reports none. But a whole image ignores data after its last scan, and a cut one draws it.
        bare, restart = bare_image(data)
        continued = bare + _ARBITRARY_CODED_DATA + restart + _ARBITRARY_CODED_DATA
        with strict_pillow(self._max_pixels, JPEG_DAMAGED):
            image = self._load(bare + END, reduction)
            if image.tobytes() != self._load(continued + END, reduction).tobytes():
                raise BadInputError(JPEG_DAMAGED)
            return image if image.mode in ("L", "RGB") else image.convert("RGB")

    def _load(self, data: bytes, reduction: int) -> Image.Image:
        image = Image.open(io.BytesIO(data), formats=["JPEG"])
        check_size(image.size, self._max_pixels)
        if reduction > 1:
            image.draft(None, (image.width // reduction, image.height // reduction))
        image.load()
        return image


@dataclass(frozen=True, slots=True)
class JpegHeader:
    """What a JPEG says of itself before its first scan."""

    size: tuple[int, int]
    channels: int
    progressive: bool
    single_scan: bool
    exif: bytes
    xmp: bytes


def read_jpeg_header(data: bytes) -> JpegHeader:
    """Parse a JPEG up to its first scan. Raises `BadInputError` if it has none."""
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
            progressive = kind in _PROGRESSIVE_FRAMES
            single_scan = not progressive and data[start + 4] == channels
            return JpegHeader((width, height), channels, progressive, single_scan, exif, xmp)
    raise BadInputError(JPEG_DAMAGED)


def has_every_scan(data: bytes, header: JpegHeader) -> bool:
    """Tell whether scans begin for all of every channel. libjpeg overlooks lost ones."""
    if header.single_scan:
        return True
    finished: dict[int, set[int]] = {}
    for marker, start, end in _segments(data):
        if marker == _SCAN and end - start >= 10:
            first, last, bits = data[end - 3 : end] if header.progressive else (0, 63, 0)
            if bits & 0x0F == 0:  # This scan reaches the lowest bit of its coefficients.
                for channel in data[start + 5 : end - 3 : 2]:
                    finished.setdefault(channel, set()).update(range(first, last + 1))
    return sum(map(len, finished.values())) >= 64 * header.channels


def bare_image(data: bytes) -> tuple[bytes, bytes]:
    """Return the first image without metadata or end, and the restart marker due next."""
    kept, scans, stop = [JPEG_START], [], len(data)
    for marker, start, end in _segments(data):
        if marker == _SCAN:
            scans.append(start)
        elif marker == _END:
            stop = start
        elif not scans and marker not in _METADATA:
            kept.append(data[start:end])
    restarts = len(_RESTART.findall(data, scans[-1], stop))
    return b"".join([*kept, data[scans[0] : stop]]), bytes([0xFF, 0xD0 + restarts % 8])


def _segments(data: bytes, position: int = len(JPEG_START)) -> Iterator[tuple[int, int, int]]:
    """Yield each whole segment's marker, start and end, as far as the end marker."""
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
