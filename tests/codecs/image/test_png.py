import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from shardprep import BadInputError, kernels
from shardprep.codecs.image.png import decode_plain_png
from shardprep.codecs.image.raster import Buffer
from shardprep.codecs.image.reader import ImageReader

SHAPES = [*(((width, 41), 256) for width in range(1, 7)), ((301, 500), 256), ((64, 64), 3)]


def png(rows, channels, height=None, between=()):
    """A file of rows that are filtered already, with its data in two chunks."""
    size = (rows.shape[1] - 1) // channels, height or len(rows)
    header = struct.pack(">IIBB3x", *size, 8, 2 if channels == 3 else 0)
    data = zlib.compress(rows.tobytes())
    chunks = [b"IHDR" + header, b"IDAT" + data[:5], *between, b"IDAT" + data[5:], b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def random_rows(width, height, channels, levels=256):
    generator = np.random.default_rng(width)
    rows = generator.integers(0, levels, (height, 1 + width * channels), np.uint8)
    rows[:, 0] = generator.integers(0, 5, height)
    return rows


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("size", "levels"), SHAPES)
def test_every_filter_gives_pillows_pixels(channels, size, levels, either_kernels):
    data = png(random_rows(*size, channels, levels), channels)
    assert (decode_plain_png(data, Buffer()) is None) == (kernels.native is None)
    expected = np.array(Image.open(io.BytesIO(data)).convert("RGB"))
    np.testing.assert_array_equal(ImageReader().open(data).pixels(), expected)


def test_a_doubtful_file_is_left_to_pillow():
    rows = random_rows(30, 30, 3)
    whole = png(rows, 3)
    flipped = bytearray(whole)
    flipped[200] ^= 1
    short, long = png(rows, 3, height=31), png(rows, 3, height=29)
    parted = png(rows, 3, between=[b"tEXta\0b"])
    rows[7, 0] = 5
    for data in (whole[:-40], bytes(flipped), short, long, parted, png(rows, 3)):
        assert decode_plain_png(data, Buffer()) is None
    with pytest.raises(BadInputError):
        ImageReader().open(whole[:1000]).pixels()
