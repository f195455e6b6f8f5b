"""From a file's bytes to text, with invalid bytes marked so that they cost only their line."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from shardprep.errors import OptionError, SourceError
from shardprep.media.tables.compression import compression_of, read_chunks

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
_EXPORT = "Export the table as TSV or JSONL."
_SIGNATURES = (
    (rb"PK\x03\x04", "a spreadsheet or zip archive", _EXPORT),
    (rb"\xd0\xcf\x11\xe0", "an Excel workbook", _EXPORT),
    (rb"PAR1[\x00\x15]", "a Parquet file", _EXPORT),
    (rb"ARROW1\x00", "an Arrow file", _EXPORT),
    (rb"SQLite format 3\x00", "an SQLite database", _EXPORT),
    (rb"(?s).{257}ustar(\x0000|  \x00)", "a tar archive", "Unpack it with `tar -xf`."),
    (rb"\x89PNG|\xff\xd8\xff", "an image", "Give the text file that lists the inputs."),
)


def _mark(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    invalid = error.object[error.start : error.end]
    return "".join(chr(_MARK_BASE + byte) for byte in invalid), error.end


# Unlike "surrogateescape", this also takes bytes below 0x80, which damaged UTF-16 has.
codecs.register_error(_MARK_ERRORS, _mark)


def decode_chunks(path: str | Path, encoding: str | None) -> Iterator[str]:
    """The file's text, piece by piece. A byte-order mark outranks `encoding`."""
    chunks = read_chunks(path)
    start = next(chunks, b"")
    decoder = codecs.getincrementaldecoder(codec_of(path, start, encoding))(_MARK_ERRORS)
    yield from map(decoder.decode, chain([start], chunks))
    yield decoder.decode(b"", final=True)


def codec_of(path: str | Path, start: bytes, encoding: str | None) -> str:
    """The codec for content that starts with these bytes. Refuses what is not text."""
    codec = _codec_named("utf-8" if encoding is None else encoding)
    return _codec_for(path, start[:_SNIFFED_BYTES], "utf-8" if codec == "utf-8-sig" else codec)


def decode_marked(data: bytes) -> str:
    """UTF-8 as text, with invalid bytes marked for `decoding_problem` and `escape_invalid`."""
    return data.decode("utf-8", _MARK_ERRORS)


def decoding_problem(text: str) -> str | None:
    """Why this piece of decoded text cannot be trusted, if it holds an invalid byte."""
    if text.isascii() or not (mark := _MARK.search(text)):
        return None
    return (
        f"byte 0x{ord(mark[0]) - _MARK_BASE:02X} is not valid in the encoding (UTF-8 by default); "
        "name the file's own with --encoding, such as --encoding cp1252"
    )


def escape_invalid(text: str) -> str:
    r"""The text with each invalid byte spelled like `\xe9`, which is safe to print and store."""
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


def _codec_for(path: str | Path, start: bytes, codec: str) -> str:
    for mark, marked_codec in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return marked_codec
    for signature, kind, cure in _SIGNATURES:
        if re.match(signature, start):
            raise SourceError(f"{path} is {kind}, not a text file. {cure}")
    if inner := compression_of(start):
        raise SourceError(f"{path} is compressed twice, first with {inner}. Decompress it once.")
    if codec in ("utf-16", "utf-32"):
        return f"{codec}-{_byte_order(start)}"
    if not codec.startswith(("utf-16", "utf-32")) and _is_binary(start):
        raise SourceError(
            f"{path} is not a text file. {_EXPORT} If it is UTF-16 without a byte-order mark, "
            "pass --encoding utf-16."
        )
    return codec


def _byte_order(start: bytes) -> str:
    # Line ends and delimiters are ASCII, so their high bytes are zero.
    return "be" if start[::4].count(0) > start[3::4].count(0) else "le"


def _is_binary(start: bytes) -> bool:
    # A stray NUL in scraped text is no reason to refuse the file.
    controls = len(re.findall(rb"[\x00-\x08\x0e-\x19]", start))
    return b"\0" in start and controls > max(2, len(start) // 50)
