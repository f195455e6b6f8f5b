"""From a file's bytes to numbered lines: decompressing, decoding and splitting.

Every step streams. A byte that is invalid in the encoding is marked and never replaced, so it
costs only its own line.
"""

import bz2
import codecs
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import IncrementalNewlineDecoder
from itertools import chain
from pathlib import Path
from typing import Any, AnyStr, BinaryIO, NamedTuple

import numpy as np
import zstandard

from shardprep.errors import MissingFileError, OptionError, SourceError
from shardprep.interface.limits import USUAL, Limits
from shardprep.storage.files import open_file, stat_file
from shardprep.storage.urls import hiding_secrets

CHUNK_BYTES = 1 << 16
LONGEST_WAIT_FOR_LF = 1 << 20  # In characters.
ENDING_AND_MARK = 8  # Room for what is trimmed from a line before its length counts.
_KEPT_OF_A_LONG_LINE = 200

Numbered = tuple[int, str]


class Line(NamedTuple):
    r"""A line without its ending. If it has a `problem`, `text` spells bad bytes like `\xe9`."""

    number: int  # From 1, as an editor shows it.
    text: str
    problem: str | None = None


class Overlong(str):
    """This stands for a line that is past the limit, and holds only its start."""


def read_lines(
    path: str | Path, encoding: str | None = None, limits: Limits = USUAL
) -> Iterator[Line]:
    """Stream the lines of a text file that are not blank. The file may be compressed.

    The encoding is the one a byte-order mark declares, else `encoding`, else UTF-8, whatever the
    locale. Lines end at LF or CRLF, or at CR in a file without LF; any other separator is text.

    The first step raises `OptionError` for an unknown encoding, and `SourceError` for a missing
    file, a folder or a binary file. Damaged compression is a `SourceError` where it is met.
    """
    with hiding_secrets(path):
        chunks = to_text(path, read_chunks(open_stored(path)), encoding)
        for number, text in numbered_lines(path, chunks, limits):
            if text.strip():
                problem = limits.too_long() if type(text) is Overlong else decoding_problem(text)
                yield Line(number, escape_invalid(text) if problem else text, problem)


def to_text(name: str | Path, stored: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    """Turn the chunks of a file as it is stored into chunks of text whose lines end in LF."""
    return _with_lf_endings(_decode(name, decompress(name, stored), encoding))


def open_stored(path: str | Path) -> BinaryIO:
    """Open the file as it is stored. A path that names no file is a `SourceError`."""
    try:
        return open_file(str(path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, MissingFileError):
        raise no_file_error(path) from None


def no_file_error(path: str | Path) -> SourceError:
    if (found := stat_file(str(path))) and found.is_folder:
        return SourceError(f"{path} is a folder. Give the path of the text file.")
    return SourceError(f"{path} does not exist. Check the path.")


def read_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Read the rest of an open file in chunks, and close it."""
    with file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


# Lines


def numbered_lines(name: str | Path, chunks: Iterator[str], limits: Limits) -> Iterator[Numbered]:
    """Yield every line of text, blank ones too, with its invalid bytes still marked."""
    longest = limits.max_line_length
    lines = _split_lines(name, chunks, "\n", limits, 0, _trim_text, _trim_last_text)
    for number, (_, text) in enumerate(lines, 1):
        if len(text) > longest:
            if number == 1:
                raise endless_first_line(name, limits)
            text = Overlong(text.lstrip()[:_KEPT_OF_A_LONG_LINE])
        yield number, text


def byte_lines(
    name: str, chunks: Iterator[bytes], limits: Limits, start: int = 0
) -> Iterator[tuple[int, bytes]]:
    """Yield every line of UTF-8, trimmed, with the offset at which the next one starts."""
    return _split_lines(name, chunks, b"\n", limits, start, trim, trim)


def _split_lines(
    name: str | Path,
    chunks: Iterator[AnyStr],
    ending: AnyStr,
    limits: Limits,
    start: int,
    trim_line: Callable[[AnyStr], AnyStr],
    trim_unended_line: Callable[[AnyStr], AnyStr],
) -> Iterator[tuple[int, AnyStr]]:
    """A line that is past the limit is cut short to spare memory, but not so short as to pass."""
    stop, most, empty = start, limits.max_line_length + ENDING_AND_MARK, ending[:0]
    unfinished: list[AnyStr] = []
    size = 0
    for chunk in chunks:
        lines = chunk.split(ending)
        rest = lines.pop()
        if lines:
            stop += size - sum(map(len, unfinished))
            lines[0] = empty.join(unfinished) + lines[0]
            unfinished, size = [], 0
        for line in lines:
            stop += len(line) + 1
            yield stop, trim_line(line)
        if size <= most:
            unfinished.append(rest)
        elif not stop:
            raise endless_first_line(name, limits)
        size += len(rest)
    if size:
        yield stop + size, trim_unended_line(empty.join(unfinished))


def trim(line: bytes) -> bytes:
    """Drop a line's ending, and the marks that editors put at the two ends of a file."""
    line = line.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
    return b"" if line == b"\x1a" else line


def _trim_text(text: str) -> str:
    # Files joined with `cat` have a byte-order mark at the start of each.
    return text.rstrip("\r").lstrip("\ufeff")


def _trim_last_text(text: str) -> str:
    # Some DOS programs end a file with Ctrl-Z.
    return _trim_text(text.rstrip("\r\x1a"))


def endless_first_line(name: str | Path, limits: Limits) -> SourceError:
    """Such a file may have no line endings at all, so it is refused without being read through."""
    return SourceError(f"{name} line 1: {limits.too_long()}.")


def _with_lf_endings(chunks: Iterator[str]) -> Iterator[str]:
    """Turn CR into LF if that is how the text's lines end."""
    start = ""
    for chunk in chunks:
        start += chunk
        if "\n" in chunk or len(start) > LONGEST_WAIT_FOR_LF:
            break
    chunks = chain([start], chunks)
    if "\n" in start or "\r" not in start:
        return chunks
    return map(IncrementalNewlineDecoder(None, translate=True).decode, chunks)


# Encodings

_SNIFFED_BYTES = 1 << 16
_MARK_ERRORS = "shardprep.mark"
_MARK_BASE = 0xDC00  # Valid text never decodes to a lone surrogate, so one can stand for a byte.
_MARK = re.compile("[\udc00-\udcff]")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # Before UTF-16, whose mark it starts with.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_EXPORT = "Export the table as TSV or JSONL."
_NOT_TEXT = (
    (rb"PK\x03\x04", "a spreadsheet or zip archive", _EXPORT),
    (rb"\xd0\xcf\x11\xe0", "an Excel workbook", _EXPORT),
    (rb"PAR1[\x00\x15]", "a Parquet file", _EXPORT),
    (rb"ARROW1\x00", "an Arrow file", _EXPORT),
    (rb"SQLite format 3\x00", "an SQLite database", _EXPORT),
    (rb"(?s).{257}ustar(\x0000|  \x00)", "a tar archive", "Unpack it with `tar -xf`."),
    (rb"\x89PNG|\xff\xd8\xff", "an image", "Give the text file that lists the inputs."),
)


def _decode(name: str | Path, chunks: Iterator[bytes], encoding: str | None) -> Iterator[str]:
    start = next(chunks, b"")
    decoder = codecs.getincrementaldecoder(codec_of(name, start, encoding))(_MARK_ERRORS)
    yield from map(decoder.decode, chain([start], chunks))
    yield decoder.decode(b"", final=True)


def codec_of(name: str | Path, start: bytes, encoding: str | None) -> str:
    """Name the codec for content that starts with these bytes, or refuse what is not text.

    A byte-order mark outranks `encoding`, whose default is UTF-8.
    """
    codec, start = _codec_named("utf-8" if encoding is None else encoding), start[:_SNIFFED_BYTES]
    for mark, marked_codec in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return marked_codec
    refuse_lfs_pointer(name, start)
    for signature, kind, cure in _NOT_TEXT:
        if re.match(signature, start):
            raise SourceError(f"{name} is {kind}, not a text file. {cure}")
    if inner := compression_of(start):
        raise SourceError(f"{name} is compressed twice, first with {inner}. Decompress it once.")
    if codec in ("utf-16", "utf-32"):
        # Without a mark Python would assume this machine's order. ASCII's high bytes are zero.
        return codec + ("-be" if start[::4].count(0) > start[3::4].count(0) else "-le")
    if not codec.startswith(("utf-16", "utf-32")) and _is_binary(start):
        raise SourceError(
            f"{name} is not a text file. {_EXPORT} If it is UTF-16 without a byte-order mark, "
            "pass --encoding utf-16."
        )
    return "utf-8" if codec == "utf-8-sig" else codec


def refuse_lfs_pointer(name: str | Path, start: bytes) -> None:
    """Refuse the few lines that a clone has in place of a large file until that is fetched."""
    if start.startswith(LFS_POINTER):
        raise SourceError(
            f"{name} is a Git LFS pointer, not the file itself.\n"
            "Fetch the files: in its repository, run git lfs install && git lfs pull"
        )


def decode_marked(data: bytes) -> str:
    """Decode UTF-8, and mark invalid bytes for `decoding_problem` and `escape_invalid`."""
    return data.decode("utf-8", _MARK_ERRORS)


def decoding_problem(text: str) -> str | None:
    """Say why this decoded text cannot be trusted, if it holds an invalid byte."""
    if text.isascii() or not (mark := _MARK.search(text)):
        return None
    return (
        f"byte 0x{ord(mark[0]) - _MARK_BASE:02X} is not valid in the encoding (UTF-8 by default); "
        "name the file's own with --encoding, such as --encoding cp1252"
    )


def escape_invalid(text: str) -> str:
    r"""Spell each invalid byte like `\xe9`, which is safe to print and store."""
    return _MARK.sub(lambda mark: f"\\x{ord(mark[0]) - _MARK_BASE:02x}", text)


def _codec_named(encoding: str) -> str:
    try:
        b"text".decode(encoding, _MARK_ERRORS)  # A lookup alone would let "hex" and "zlib" in.
    except (LookupError, ValueError):
        raise OptionError(
            f"--encoding {encoding!r} is not a known text encoding. "
            "Use a name such as utf-8, cp1252 or shift_jis."
        ) from None
    return codecs.lookup(encoding).name


def _is_binary(start: bytes) -> bool:
    # A stray NUL in scraped text is no reason to refuse the file.
    controls = len(re.findall(rb"[\x00-\x08\x0e-\x19]", start))
    return b"\0" in start and controls > max(2, len(start) // 50)


def _mark(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    invalid = error.object[error.start : error.end]
    return "".join(chr(_MARK_BASE + byte) for byte in invalid), error.end


# Unlike "surrogateescape", this also takes bytes below 0x80, which damaged UTF-16 has.
codecs.register_error(_MARK_ERRORS, _mark)


# Doubly encoded text

_WINDOWS_FORMS = bytes(range(0x80, 0xA0)).decode("cp1252", "ignore")
_TAIL = rb"(?:\xc2[\x80-\xbf]|%b)" % b"|".join(form.encode() for form in _WINDOWS_FORMS)
# Left out are the pairs of honest text: a German sharp s before a closing quote, and a French
# accent before a no-break space and a guillemet.
_DOUBLED = re.compile(
    rb"\xc3(?:[\x82-\x85\x8e-\x91\x97-\x99]%b|[\xa0-\xaf](?!\xc2\xa0\xc2\xbb)%b{2}|\xb0%b{3})"
    % (_TAIL, _TAIL, _TAIL)
)


def is_doubly_encoded(text: bytes) -> bool:
    """Tell whether this UTF-8 was once read as Latin-1 or Windows-1252, and encoded again."""
    return 0xC3 in text and bool(_DOUBLED.search(text))


def count_doubly_encoded(*texts: str | None) -> dict[str, int]:
    """Give the counts for the tally of a sample that has these texts."""
    found = any(is_doubly_encoded(text.encode(errors="replace")) for text in texts if text)
    return {"doubly_encoded": 1} if found else {}


def doubly_encoded_offsets(data: bytes) -> list[int]:
    """Find every such place in a large text, several times faster than the pattern alone."""
    codes = np.frombuffer(data, np.uint8)
    leads = np.flatnonzero(codes[:-2] == 0xC3)
    return [at for at in leads[codes[leads + 2] >= 0xC2].tolist() if _DOUBLED.match(data, at)]


# Compression

_PIECE_BYTES = 1 << 10  # Small, as zstd can turn one piece of repetitive text into 32 MiB.
_LARGEST_WINDOW = 1 << 31  # What `zstd --long=31` writes.
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd opens with a skippable frame.
    "xz": rb"\xfd7zXZ\x00",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
}
# The standard library's bzip2 and xz files would take a damaged second member for the file's end.
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "zstd": lambda: zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW).decompressobj(),
    "xz": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
    "bzip2": bz2.BZ2Decompressor,
}
_DAMAGE = (zlib.error, zstandard.ZstdError, lzma.LZMAError, OSError)  # The last is bzip2's.
_CURE = "Download or compress it again."


def compression_of(start: bytes) -> str | None:
    """Name the compression of a file that starts with these bytes, if it has one."""
    return next((name for name, magic in _SIGNATURES.items() if re.match(magic, start)), None)


def decompress(name: str | Path, stored: Iterator[bytes]) -> Iterator[bytes]:
    """Yield a file's content, in chunks of which all but the last hold at least 64 KiB."""
    start = next(stored, b"")
    chunks = chain([start], stored)
    if kind := compression_of(start):
        pieces = (
            chunk[at : at + _PIECE_BYTES]
            for chunk in chunks
            for at in range(0, len(chunk), _PIECE_BYTES)
        )
        yield from _gathered(_decompressed(name, kind, pieces))
    elif start:
        yield from chunks


def _decompressed(name: str | Path, kind: str, pieces: Iterator[bytes]) -> Iterator[bytes]:
    member = None
    for piece in pieces:
        # Zeros between members are padding.
        while piece := piece if member else piece.lstrip(b"\0"):
            member = member or _DECOMPRESSORS[kind]()
            try:
                yield from _outputs(member, piece)
            except _DAMAGE as error:
                raise SourceError(
                    f"{name}: its {kind} data is damaged ({error}). {_CURE}"
                ) from None
            if not member.eof:
                break
            piece, member = member.unused_data, None
    if member:
        raise SourceError(f"{name}: its {kind} data is cut short. {_CURE}")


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
