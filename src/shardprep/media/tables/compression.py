"""A file's bytes, decompressed if its content says so.

The standard library's bzip2 and xz files take a damaged second member for the end of the file.
"""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import zstandard

from shardprep.errors import MissingFileError, SourceError
from shardprep.storage.files import open_file, stat_file

CHUNK_BYTES = 1 << 16
_PIECE_BYTES = 1 << 10  # Small, as zstd can turn one piece of repetitive text into 32 MiB.
_LARGEST_WINDOW = 1 << 31  # What `zstd --long=31` writes.

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd opens with a skippable frame.
    "xz": rb"\xfd7zXZ\x00",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "zstd": lambda: zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW).decompressobj(),
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
    "bzip2": bz2.BZ2Decompressor,
}
_DAMAGE = (zlib.error, zstandard.ZstdError, lzma.LZMAError, OSError)  # The last is bzip2's.
_CURE = "Download or compress it again."


def open_bytes(path: str | Path) -> BinaryIO:
    """The file as it is stored. A path that names no file is a `SourceError`."""
    try:
        return open_file(str(path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, MissingFileError):
        raise no_file_error(path) from None


def no_file_error(path: str | Path) -> SourceError:
    if (found := stat_file(str(path))) and found.is_folder:
        return SourceError(f"{path} is a folder. Give the path of the text file.")
    return SourceError(f"{path} does not exist. Check the path.")


def compression_of(start: bytes) -> str | None:
    """The name of the compression of a file that starts with these bytes."""
    return next((name for name, magic in _SIGNATURES.items() if re.match(magic, start)), None)


def read_chunks(path: str | Path) -> Iterator[bytes]:
    """The content, in chunks of which all but the last hold at least 64 KiB."""
    with open_bytes(path) as file:
        start = file.read(CHUNK_BYTES)
        chunks = chain([start], iter(partial(file.read, CHUNK_BYTES), b""))
        if kind := compression_of(start):
            pieces = (
                chunk[at : at + _PIECE_BYTES]
                for chunk in chunks
                for at in range(0, len(chunk), _PIECE_BYTES)
            )
            yield from _gathered(_decompressed(path, kind, pieces))
        elif start:
            yield from chunks


def _decompressed(path: str | Path, kind: str, pieces: Iterator[bytes]) -> Iterator[bytes]:
    member = None
    for piece in pieces:
        # Zeros between members are padding.
        while piece := piece if member else piece.lstrip(b"\0"):
            member = member or _DECOMPRESSORS[kind]()
            try:
                yield from _outputs(member, piece)
            except _DAMAGE as error:
                raise SourceError(
                    f"{path}: its {kind} data is damaged ({error}). {_CURE}"
                ) from None
            if not member.eof:
                break
            piece, member = member.unused_data, None
    if member:
        raise SourceError(f"{path}: its {kind} data is cut short. {_CURE}")


def _outputs(member: Any, piece: bytes) -> Iterator[bytes]:
    if not hasattr(member, "needs_input"):
        yield member.decompress(piece)
        return
    # bzip2 can turn one piece into a gigabyte.
    yield member.decompress(piece, CHUNK_BYTES)
    while not (member.eof or member.needs_input):
        yield member.decompress(b"", CHUNK_BYTES)


def _gathered(pieces: Iterator[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for piece in pieces:
        for at in range(0, len(piece), CHUNK_BYTES):
            held += piece[at : at + CHUNK_BYTES]
            if len(held) >= CHUNK_BYTES:
                yield bytes(held)
                held.clear()
    if held:
        yield bytes(held)
