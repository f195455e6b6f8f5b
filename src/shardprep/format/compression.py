"""`--compress zstd`: each array's whole `.npy` file as one zstd frame."""

import threading
from typing import Literal

Compression = Literal["none", "zstd"]

SUFFIX = ".zst"
_LEVEL = 3
_LONGEST_NPY_HEADER = 1 << 16

_per_thread = threading.local()  # zstd's contexts are costly to make, and cannot be shared.


def library_versions() -> dict[str, str]:
    import zstandard

    return {"zstd": ".".join(map(str, zstandard.ZSTD_VERSION))}


def compress(prefix: bytes, payload: bytes | memoryview) -> bytes:
    import zstandard

    if not hasattr(_per_thread, "compressor"):
        _per_thread.compressor = zstandard.ZstdCompressor(_LEVEL)
    return bytes(_per_thread.compressor.compress(b"".join([prefix, payload])))


def decompress(frame: bytes) -> bytes:
    import zstandard

    return zstandard.decompress(frame)


def decompress_payload(frame: memoryview, out: memoryview) -> bool:
    """Fill `out` with the end of what `frame` holds. False if that is not an array of its size."""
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
