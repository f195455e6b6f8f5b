"""What a scan learns of a file without decoding its pixels: its count of pages and its size."""

import io
from collections.abc import Callable

from PIL import Image

from shardprep.codecs.image.formats import (
    HEAD_BYTES,
    PILLOW_FORMATS,
    format_of,
    is_pdf,
    why_unreadable,
)
from shardprep.codecs.image.jpeg import JPEG_START, read_jpeg_header
from shardprep.codecs.image.libraries import check_size, strict_pillow
from shardprep.codecs.image.pdf import PdfFile, count_pdf_pages
from shardprep.codecs.image.reader import ImageReader
from shardprep.codecs.image.tiff import page_offsets

_HEADERS_READ_IN_PYTHON = ("PNG", "GIF", "BMP", "PNM", "TIFF")


def count_pdf(file: str | bytes) -> int:
    """Count the pages of a PDF, given by path or content. This calls native code."""
    if isinstance(file, bytes):
        return PdfFile(file).page_count
    return count_pdf_pages(file)


def count_pages(path: str, in_pdf: Callable[[str], int] = count_pdf_pages) -> int:
    """Count the pages in a local file. There is 1 unless its content is TIFF or PDF.

    Raises `BadInputError` if the pages cannot all be found, `OSError` if the file cannot be read,
    and `OptionError` for PDF without its extra.
    """
    with open(path, "rb", buffering=0) as file:
        head = file.read(HEAD_BYTES)
        if format_of(head) == "TIFF":
            return len(page_offsets(file))
    return in_pdf(path) if is_pdf(head) else 1


def count_pages_read(
    read: Callable[[int | None], bytes], in_pdf: Callable[[bytes], int] = count_pdf
) -> int:
    """Count pages likewise, where `read(n)` gives a file's first bytes, or all for None."""
    head = read(HEAD_BYTES)
    if format_of(head) == "TIFF":
        return len(page_offsets(io.BytesIO(read(None))))
    return in_pdf(read(None)) if is_pdf(head) else 1


def size_in_header(data: bytes, max_pixels: int) -> tuple[int, int] | None:
    """Return the two sides, perhaps swapped, or None if only a native decoder can tell."""
    if data.startswith(JPEG_START):
        size = read_jpeg_header(data).size
    elif format_of(data) in _HEADERS_READ_IN_PYTHON:
        with strict_pillow(max_pixels, why_unreadable(data)):
            size = Image.open(io.BytesIO(data), formats=PILLOW_FORMATS).size
    else:
        return None
    check_size(size, max_pixels)
    return size


def size_by_decoder(data: bytes, max_pixels: int) -> tuple[int, int]:
    """Return the upright size of any image. This may call native code."""
    picture = ImageReader(resize="exact", max_pixels=max_pixels).open(data)
    return picture.width, picture.height
