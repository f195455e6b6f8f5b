"""`--compress zstd` stores each array's whole `.npy` file as one zstd frame.

`prep --help` imports this module, so it imports no NumPy, and zstandard only when it is used.
"""

import threading
from typing import Literal

from shardprep.format.layout import LARGEST_MEMBER

Compression = Literal["none", "zstd"]

SUFFIX = ".zst"
MOST_EXPANSION = 1 << 15
"""No frame holds more times its own size: a block of 128 KiB takes at least four bytes."""
_LEVEL = 3
_LONGEST_NPY_HEADER = 1 << 16

_per_thread = threading.local()  # zstd's contexts are costly to make, and cannot be shared.


def library_versions() -> dict[str, str]:
    import zstandard

    return {"zstd": ".".join(map(str, zstandard.ZSTD_VERSION))}


def compress(prefix: bytes, payload: bytes | memoryview) -> bytes:
    """Return one frame that holds `prefix` and then `payload`."""
    import zstandard

    if not hasattr(_per_thread, "compressor"):
        _per_thread.compressor = zstandard.ZstdCompressor(_LEVEL)
    return bytes(_per_thread.compressor.compress(b"".join([prefix, payload])))


def decompress(frame: bytes) -> bytes:
    """Return what a frame holds, or raise ValueError.

    Memory grows with the bytes that come out, whatever size the frame claims.
    """
    import zstandard

    try:
        stream = zstandard.ZstdDecompressor().decompressobj()
        known = 0 <= zstandard.frame_content_size(frame) <= LARGEST_MEMBER
        data = stream.decompress(frame) if known else b""
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
    if not stream.eof:
        raise ValueError("a zstd frame does not hold what it claims")
    return data


def decompress_payload(frame: memoryview, out: memoryview) -> bool:
    """Fill `out` with the end of a frame's content. Return False if the sizes do not fit."""
    import zstandard

    if not hasattr(_per_thread, "decompressor"):
        _per_thread.decompressor = zstandard.ZstdDecompressor()
    try:
        header_size = zstandard.frame_content_size(frame) - len(out)
        if not 0 < header_size <= _LONGEST_NPY_HEADER:
            return False
        reader = _per_thread.decompressor.stream_reader(frame)
        reader.read(header_size)
        return not out or bool(reader.readinto(out) == len(out))
    except zstandard.ZstdError:
        return False
