"""Count the pages of a file without decoding any."""

import io
from collections.abc import Callable

from shardprep.media.images.formats import HEAD_BYTES, format_of, is_pdf
from shardprep.media.images.pdf import PdfFile, count_pdf_pages
from shardprep.media.images.tiff import page_offsets


def count_pages(path: str) -> int:
    """The number of pages in a local file, which is 1 unless its content is TIFF or PDF.

    Raises `BadInputError` if the pages cannot all be found, `OSError` if the file cannot be read,
    and `OptionError` for PDF without its extra.
    """
    with open(path, "rb", buffering=0) as file:
        head = file.read(HEAD_BYTES)
        if format_of(head) == "TIFF":
            return len(page_offsets(file))
    return count_pdf_pages(path) if is_pdf(head) else 1


def count_pages_read(read: Callable[[int | None], bytes]) -> int:
    """The same where `read` gives so many of a file's first bytes, or all of them."""
    head = read(HEAD_BYTES)
    if format_of(head) == "TIFF":
        return len(page_offsets(io.BytesIO(read(None))))
    return PdfFile(read(None)).page_count if is_pdf(head) else 1
