"""Multi-page files for the tests."""

import io
import struct

import numpy as np
from PIL import Image, ImageDraw, TiffImagePlugin

RED_SQUARE = b"1 0 0 rg 0 0 36 36 re f"


def pdf(*pages, catalog=b"", trailer=b"", others=()):
    """Pages of 2 by 1 inches with a red square at bottom left, each given its extra entries.

    `others` are objects 4 and up. A page of None is listed but absent.
    """
    first = 4 + len(others)
    kids = b" ".join(b"%d 0 R" % (first + i) for i in range(len(pages)))
    page = b"<</Type/Page/Parent 2 0 R/Contents 3 0 R %s>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R %s>>" % catalog,
        b"<</Type/Pages/MediaBox[0 0 144 72]/Count %d/Kids[%s]>>" % (len(pages), kids),
        stream(RED_SQUARE),
        *others,
        *(b"null" if extra is None else page % extra for extra in pages),
    ]
    data, table = b"%PDF-1.7\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    ending = b"trailer\n<</Size %d/Root 1 0 R %s>>\nstartxref\n%d\n" % (size, trailer, len(data))
    return data + b"xref\n0 %d\n" % size + table + ending + b"%%EOF\n"


def stream(content):
    return b"<</Length %d>>\nstream\n%s\nendstream" % (len(content), content)


def tiff(*pages):
    """Each page is an image, or an image and its options for saving."""
    file = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file) as writer:
        for page in pages:
            image, options = page if isinstance(page, tuple) else (page, {})
            image.save(writer, "TIFF", **options)
            writer.newFrame()
    return file.getvalue()


def directories(data):
    """For each directory of a little-endian TIFF, where its entries start and where they end."""
    found, (offset,) = [], struct.unpack_from("<I", data, 4)
    while offset:
        end = offset + 2 + 12 * struct.unpack_from("<H", data, offset)[0]
        found.append((offset + 2, end))
        (offset,) = struct.unpack_from("<I", data, end)
    return found


def text_page(width, height, mode="L"):
    """Sharp black type on white, where a filter overshoots the most."""
    line = Image.new("1", (width // 2, 12), 1)
    ImageDraw.Draw(line).text((1, 0), "Total due: 1,204.77 EUR (net #58) " * 6, 0)
    lines = np.tile(np.asarray(line), (height // 24 + 1, 1))
    return Image.fromarray(lines).resize((width, height)).convert(mode)
