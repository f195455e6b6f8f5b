"""Count and render the pages of a PDF with pdfium, and refuse damage that it would hide."""

import atexit
import ctypes
import logging
import math
import os
import re
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from shardprep.codecs.image.libraries import optional
from shardprep.codecs.image.raster import Buffer, Raster
from shardprep.errors import BadInputError, OptionError

_DAMAGED = "the PDF data is truncated or damaged"
_DAMAGED_PAGE = "the PDF page is missing or damaged"
_POINTS_PER_INCH = 72
_TAIL_BYTES = 1 << 16
_WHITE = 0xFFFFFFFF

# pdfium allows one call at a time in a process, even on different documents.
_lock = threading.RLock()
# With no handler at all, logging would print pypdfium2's advice on XFA forms.
logging.getLogger("pypdfium2").addHandler(logging.NullHandler())

_STREAM = re.compile(rb">>\s*stream\r?\n")
_ONLY_OR_FIRST_FLATE = re.compile(rb"/Filter\s*\[?\s*/FlateDecode")
_LENGTH = re.compile(rb"/Length\s+(\d{1,15}+)(?!\s+\d+\s+R)")
_STREAM_END = re.compile(rb"\s{0,4}endstream")
_FLUSHED = b"\0\0\xff\xff"  # Some writers stop here, with all of the content written.
_INFLATED_AT_ONCE = 1 << 14  # It inflates to 17 MB at most.


class PdfFile:
    """A parsed PDF, which stays open for as long as anything refers to it."""

    def __init__(self, data: bytes) -> None:
        self._pdfium = pdfium = _pdfium()
        self._data = data
        _check_ending(data[-_TAIL_BYTES:])
        with _lock:
            try:
                self._document = document = pdfium.PdfDocument(data)
                self._close = weakref.finalize(self, _close, document)
                # A configuration that names no JavaScript platform runs no scripts in any build.
                document.init_forms(pdfium.raw.FPDF_FORMFILLINFO(version=2))
            except pdfium.PdfiumError as error:
                # The code can be left over from an earlier file.
                locked = pdfium.raw.FPDF_GetLastError() in (
                    pdfium.raw.FPDF_ERR_PASSWORD,
                    pdfium.raw.FPDF_ERR_SECURITY,
                )
                if locked and b"/Encrypt" in data:
                    raise BadInputError("the PDF is encrypted; remove its password") from error
                raise BadInputError(_DAMAGED) from error
            if document.formenv:  # Some releases tint the fields.
                pdfium.raw.FPDF_SetFormFieldHighlightAlpha(document.formenv, 0)
            self.page_count = len(document)
            _open_files.add(self)
            # Exit handlers run last to first, and this one must run before pdfium shuts down.
            atexit.unregister(_close_all)
            atexit.register(_close_all)

    def size(self, page: int, dpi: int) -> tuple[int, int]:
        """Return a page's size in pixels, cropped and rotated, without parsing its content."""
        with _lock:
            try:
                points = self._document.get_page_size(page)
            except self._pdfium.PdfiumError as error:
                raise BadInputError(_DAMAGED_PAGE) from error
        if not all(map(math.isfinite, points)):
            raise BadInputError(_DAMAGED_PAGE)
        width, height = (max(1, round(side * dpi / _POINTS_PER_INCH)) for side in points)
        return width, height

    def render(self, page: int, size: tuple[int, int], buffer: Buffer) -> Raster:
        """Draw a page on white, straight into `buffer`."""
        if (offset := self._damaged_at) is not None:
            raise BadInputError(
                f"the PDF's stream at byte {offset:,} is damaged, so a page could lack some of "
                "its content; download or export the file again"
            )
        raw = self._pdfium.raw
        width, height = size
        with _lock, self._loaded(page) as loaded:
            memory = buffer.take(height, width, 4)
            address = ctypes.c_void_p(memory.ctypes.data)
            bitmap = raw.FPDFBitmap_CreateEx(width, height, raw.FPDFBitmap_BGRx, address, width * 4)
            if not bitmap:
                raise BadInputError("the PDF page is too large to render; lower --dpi")
            try:
                raw.FPDFBitmap_FillRect(bitmap, 0, 0, width, height, _WHITE)
                flags = raw.FPDF_ANNOT | raw.FPDF_REVERSE_BYTE_ORDER
                drawing = (bitmap, loaded, 0, 0, width, height, 0, flags)
                raw.FPDF_RenderPageBitmap(*drawing)
                if self._document.formenv:
                    raw.FPDF_FFLDraw(self._document.formenv, *drawing)
            finally:
                raw.FPDFBitmap_Destroy(bitmap)
        return buffer.raster(memory)

    @cached_property
    def _damaged_at(self) -> int | None:
        with _lock:
            encrypted = self._pdfium.raw.FPDF_GetSecurityHandlerRevision(self._document) != -1
        return None if encrypted else first_damaged_stream(self._data)

    @contextmanager
    def _loaded(self, page: int) -> Iterator[Any]:
        try:
            loaded = self._document.get_page(page)
        except self._pdfium.PdfiumError as error:
            raise BadInputError(_DAMAGED_PAGE) from error
        try:
            yield loaded
        finally:
            loaded.close()


_open_files: weakref.WeakSet[PdfFile] = weakref.WeakSet()


def count_pdf_pages(path: str) -> int:
    """Count the pages, reading as little of the file as pdfium needs."""
    pdfium = _pdfium()
    with open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        _check_ending(file.read())
        try:
            with _lock:
                document = pdfium.PdfDocument(os.path.abspath(path))
                count = len(document)
                document.close()
                return count
        except (pdfium.PdfiumError, UnicodeError):
            # pdfium reports a failed read as damage. Reading it here tells the two apart.
            file.seek(0)
            return PdfFile(file.read()).page_count


def _pdfium() -> Any:
    if pdfium := optional("pypdfium2"):
        return pdfium
    raise OptionError("PDF files need another package: pip install pypdfium2")


def _check_ending(tail: bytes) -> None:
    """Refuse a file that was cut short. pdfium would draw what was lost as blank paper."""
    _, marker, rest = tail.rpartition(b"%%EOF")
    if not marker or b" obj" in rest:
        raise BadInputError(_DAMAGED)


def _close(document: Any) -> None:
    with _lock:
        document.close()


def _close_all() -> None:
    for file in list(_open_files):
        file._close()


def first_damaged_stream(data: bytes) -> int | None:
    """Return the offset of the first damaged stream in a file that is not encrypted.

    pdfium draws what it can of such a stream, and says nothing.
    """
    at = 0
    while found := _STREAM.search(data, at):
        start = found.end()
        entries = data[max(data.rfind(b"obj", at, start), at) : start]
        length = _LENGTH.search(entries)
        stop = start + int(length[1]) if length else len(data)
        if not _STREAM_END.match(data, stop) and (stop := data.find(b"endstream", start)) < 0:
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
        for at in range(2, len(stream), _INFLATED_AT_ONCE):
            checksum = zlib.adler32(
                inflater.decompress(stream[at : at + _INFLATED_AT_ONCE]), checksum
            )
            if inflater.eof:
                given = (
                    inflater.unused_data
                    + stream[at + _INFLATED_AT_ONCE : at + _INFLATED_AT_ONCE + 4]
                )[:4]
                return len(given) < 4 or int.from_bytes(given, "big") == checksum
    except zlib.error:
        return False
    return not body or body.endswith(_FLUSHED)
