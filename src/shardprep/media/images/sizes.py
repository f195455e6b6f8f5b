"""An image's size, for a scan."""

import io

from PIL import Image

from shardprep.media.images import jpeg_markers
from shardprep.media.images.formats import PILLOW_FORMATS, format_of, why_unreadable
from shardprep.media.images.reader import ImageReader
from shardprep.media.images.strict import check_size, strict_pillow

_HEADERS_READ_IN_PYTHON = ("PNG", "GIF", "BMP", "PNM", "TIFF")


def size_in_header(data: bytes, max_pixels: int) -> tuple[int, int] | None:
    """The two sides, perhaps swapped. None if only a native decoder can tell them."""
    if data.startswith(jpeg_markers.START):
        size = jpeg_markers.read_header(data).size
    elif format_of(data) in _HEADERS_READ_IN_PYTHON:
        with strict_pillow(max_pixels, why_unreadable(data)):
            size = Image.open(io.BytesIO(data), formats=PILLOW_FORMATS).size
    else:
        return None
    check_size(size, max_pixels)
    return size


def size_by_decoder(data: bytes, max_pixels: int) -> tuple[int, int]:
    picture = ImageReader(resize="exact", max_pixels=max_pixels).open(data)
    return picture.width, picture.height
