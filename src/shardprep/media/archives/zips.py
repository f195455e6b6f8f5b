"""Listing a zip."""

import stat
import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from shardprep.errors import BadInputError
from shardprep.media.archives.members import Member, Span
from shardprep.media.archives.tars import LINK

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_LONGEST_HEADER = 30 + 2 * 0xFFFF


def zip_members(file: BinaryIO) -> Iterator[Member]:
    """In stored order, without folders. A damaged directory raises BadInputError."""
    try:
        with zipfile.ZipFile(file) as archive:
            infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
            end = archive.start_dir
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error):
        raise BadInputError(
            "the zip's directory, which is at its end, is missing or damaged; copy it again"
        ) from None
    stops = [info.header_offset for info in infos[1:]] + [end]
    for info, following in zip(infos, stops, strict=False):
        if not (name := _name(info)).endswith("/"):
            start = info.header_offset
            stop = min(following, end, start + _LONGEST_HEADER + info.compress_size)
            span = Span(start, stop, info.file_size, info.compress_type, info.CRC)
            yield Member(name, span, _problem(info, span))


def _name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # Many programs write UTF-8 and do not say so.
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _problem(info: zipfile.ZipInfo, span: Span) -> str | None:
    if info.flag_bits & _ENCRYPTED:
        return "it is encrypted; make the zip without a password"
    if stat.S_ISLNK(info.external_attr >> 16):
        return LINK
    if info.compress_type not in _METHODS:
        method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
        return f"it is compressed by the method {method}; make the zip with deflate"
    if span.start < 0 or span.stop - span.start < info.compress_size:
        return "its place in the zip is damaged, or overlaps another member's"
    return None
