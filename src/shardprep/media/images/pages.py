"""Count the pages of a file without decoding any."""

import io
from collections.abc import Callable

from shardprep.media.images.formats import HEAD_BYTES, format_of, is_pdf
from shardprep.media.images.pdf import PdfFile, count_pdf_pages
from shardprep.media.images.tiff import page_offsets


def count_pdf(file: str | bytes) -> int:
    """The pages of a PDF, given by its path or its content. This alone calls native code."""
    if isinstance(file, bytes):
        return PdfFile(file).page_count
    return count_pdf_pages(file)


def count_pages(path: str, in_pdf: Callable[[str], int] = count_pdf_pages) -> int:
    """The number of pages in a local file, which is 1 unless its content is TIFF or PDF.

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
    """The same where `read` gives so many of a file's first bytes, or all of them."""
    head = read(HEAD_BYTES)
    if format_of(head) == "TIFF":
        return len(page_offsets(io.BytesIO(read(None))))
    return in_pdf(read(None)) if is_pdf(head) else 1
