"""Deep images get the white that they declare, and those that come out dark are counted."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from shardprep.codecs.image import libraries
from shardprep.codecs.image.reader import ImageReader
from shardprep.errors import BadInputError
from tests.codecs.image.drawings import encoded, png


def grey_tiff(levels, depth, tags=None):
    """One row of levels, in forms that Pillow does not write."""
    if depth % 8:
        row = int("".join(f"{level:0{depth}b}" for level in levels), 2).to_bytes(depth // 2)
    else:
        row = b"".join(level.to_bytes(depth // 8, "little", signed=level < 0) for level in levels)
    tags = {256: 4, 257: 1, 258: depth, 262: 1, 273: 8, 279: len(row), **(tags or {})}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, tags[tag]) for tag in sorted(tags))
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(row)) + row + directory


def read(data, **options):
    image = ImageReader(**options).open(data)
    return image.pixels()[0, :, 0].tolist(), image.low_range


@pytest.mark.parametrize(
    ("levels", "depth", "tags"),
    [
        ([0, 16, 2048, 4095], 12, {}),
        ([0, 4, 512, 1023], 16, {281: 1023}),
        ([0, 256, 32768, 65535], 16, {281: 4095}),
        ([65535, 65279, 32767, 0], 16, {262: 0}),
        ([-9, 128, 16384, 32767], 16, {339: 2}),
        ([0, 1 << 24, 1 << 31, (1 << 32) - 1], 32, {}),
        ([0, 256, 32768, 65535], 32, {339: 2}),
    ],
)
def test_a_tiffs_tags_say_what_white_is(levels, depth, tags):
    assert read(grey_tiff(levels, depth, tags)) == ([0, 1, 128, 255], 0)


def test_a_tiff_that_notes_its_brightest_pixel_is_not_stretched():
    assert read(grey_tiff([0, 0, 0, 30000], 16, {281: 30000}))[0] == [0, 0, 0, 117]


@pytest.mark.parametrize("depth", [10, 14])
def test_a_tiff_of_an_unusual_depth_is_rejected_by_its_depth(depth):
    with pytest.raises(BadInputError, match=f"{depth}-bit TIFF"):
        read(grey_tiff([0, 1, 2, 3], depth))


@pytest.mark.parametrize(("top", "end"), [(1, 255), (255, 255), (900, 1023), (4095, 4095)])
def test_a_low_range_is_counted_in_any_format(top, end):
    grey = Image.fromarray(np.array([[0, top]], np.uint16))
    color = png((1, 1), 16, 2, struct.pack(">3H", 0, top, 0))
    for data in (color, *(encoded(grey, form) for form in ("PNG", "TIFF", "PPM"))):
        assert read(data)[1] == end
        assert read(data, scale_16bit=False)[1] == 0


def test_a_black_or_a_bright_image_is_not_counted():
    for levels in (np.array([[0, 0]], np.uint16), np.array([[0, 4096]], np.uint16)):
        assert read(encoded(Image.fromarray(levels), "PNG"))[1] == 0
    assert read(encoded(Image.new("RGB", (2, 2), (1, 1, 1)), "PNG"))[1] == 0


@pytest.mark.parametrize(
    ("kind", "start"), [("iCCP", b"p\0\0"), ("zTXt", b"Comment\0\0"), ("iTXt", b"x\0\1\0\0\0")]
)
def test_a_png_with_megabytes_of_metadata_is_read_up_to_a_limit(kind, start, monkeypatch):
    data = png((1, 1), 8, 0, b"\x78", **{kind: start + zlib.compress(b"a" * (2 << 20))})
    assert read(data)[0] == [120]
    assert PngImagePlugin.MAX_TEXT_CHUNK == 1 << 20
    monkeypatch.setattr(libraries, "_MOST_PNG_METADATA", 1 << 20)
    with pytest.raises(BadInputError, match="over 1 MiB of text or colour profile"):
        read(data)
