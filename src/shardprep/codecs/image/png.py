"""Decode the commonest PNGs, 8-bit grey or RGB, faster than Pillow, which gets the rest."""

import re
import struct
import sys
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from shardprep import kernels
from shardprep.codecs.image.libraries import optional
from shardprep.codecs.image.raster import Buffer, Raster

_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_FIRST_CHUNK = 33
_CHANNELS = {b"\x08\x00\0\0\0": 1, b"\x08\x02\0\0\0": 3}  # By depth, colour type and methods.
_TEXTS = (b"tEXt", b"zTXt", b"iTXt")
_ORIENTING = re.compile(rb"exif\0|XML:com\.adobe\.xmp")
_ROWS_AT_ONCE = 4  # As the kernel takes them.
_STRIP_BYTES = 1 << 16  # Inflated rows are unfiltered while they are in the cache.


def decode_plain_png(data: bytes, buffer: Buffer) -> Raster | None:
    """Decode into `buffer`. Any other file or doubt gives None, so Pillow judges damage."""
    channels = _CHANNELS.get(data[24:29]) if data.startswith(_START) else None
    if not (channels and kernels.native and sys.byteorder == "little"):
        return None
    isal, compressed = optional("isal.igzip_lib"), _image_data(data)
    if not (isal and compressed):
        return None
    width, height = struct.unpack_from(">II", data, 16)
    stride = 1 + width * channels
    memory = buffer.take(height, width, 4 if channels == 3 else 1)
    inflater = isal.IgzipDecompressor(isal.DECOMP_ZLIB)
    above = np.zeros_like(memory[0])
    rows = _ROWS_AT_ONCE * max(1, _STRIP_BYTES // (_ROWS_AT_ONCE * stride))
    try:
        for top in range(0, height, rows):
            strip = memory[top : top + rows]
            filtered = inflater.decompress(b"" if top else compressed, len(strip) * stride)
            if not kernels.native.unfilter_png(filtered, above, strip, channels):
                return None
            above = strip[-1]
        if not inflater.eof and (inflater.decompress(b"", 1) or not inflater.eof):
            return None
    except (isal.IsalError, EOFError):
        return None
    return buffer.raster(memory)


def has_exif_or_xmp(data: bytes) -> bool:
    """Tell whether a PNG has EXIF or XMP, which can come after its pixels."""
    return any(
        kind == b"eXIf" or (kind in _TEXTS and _ORIENTING.search(body[:80]))
        for kind, body in _chunks(data)
    )


def _image_data(data: bytes) -> bytes | None:
    """Return the compressed rows, if the file is whole, opaque and not animated."""
    chunks = list(_chunks(data))
    kinds = {kind for kind, _ in chunks}
    if b"IEND" not in kinds or kinds & {b"tRNS", b"acTL", b"IHDR"}:
        return None
    # Pillow stops at any chunk that comes between two of them.
    runs = [list(run) for kind, run in groupby(chunks, itemgetter(0)) if kind == b"IDAT"]
    return b"".join(body for _, body in runs[0]) if len(runs) == 1 else None


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the kind and body of each chunk after the header."""
    offset, kind = _FIRST_CHUNK, b""
    while offset + 12 <= len(data) and kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", data, offset)
        yield kind, memoryview(data)[offset + 8 : offset + 8 + size]
        offset += size + 12
