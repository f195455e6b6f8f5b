import numpy as np
import pytest
from PIL import ImageOps

from shardprep.codecs.image.reader import ImageReader
from tests.codecs.image.drawings import by_pillow, distance, encoded, exif_with, noise, opened


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_files_and_their_images_are_turned_upright_exactly_once(format, orientation):
    data = encoded(noise(30, 20), format, exif=exif_with(orientation))
    reader = ImageReader(resize="exact")
    for picture in [
        reader.open(data),
        reader.adopt(opened(data)),
        reader.adopt(opened(data).convert("RGB")),
        reader.adopt(ImageOps.exif_transpose(opened(data))),
    ]:
        assert (picture.width, picture.height) == ((20, 30) if orientation > 4 else (30, 20))
        assert distance(picture.pixels(), by_pillow(data)) == 0
        assert distance(picture.resized(13, 11), by_pillow(data, (13, 11))) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_turning_can_be_switched_off(format):
    data = encoded(noise(30, 20), format, exif=exif_with(6))
    reader = ImageReader(exif_rotate=False)
    for picture in [reader.open(data), reader.adopt(opened(data))]:
        assert distance(picture.pixels(), np.asarray(opened(data))) == 0


def test_an_orientation_given_only_in_xmp_counts():
    data = encoded(noise(30, 20), xmp=b'<rdf:Description tiff:Orientation="8"/>')
    picture = ImageReader().open(data)
    assert (picture.width, picture.height) == (20, 30)
    assert distance(picture.pixels(), by_pillow(data)) == 0


def test_png_exif_that_follows_the_pixels_counts():
    data = encoded(noise(30, 20), "PNG", exif=exif_with(6))
    exif, pixels, end = (data.index(chunk) - 4 for chunk in (b"eXIf", b"IDAT", b"IEND"))
    moved = data[:exif] + data[pixels:end] + data[exif:pixels] + data[end:]
    assert distance(ImageReader().open(moved).pixels(), by_pillow(data)) == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "exif",
    [
        exif_with(0),
        exif_with(9),
        exif_with(6)[:20],
        b"Exif\0\0\x01\x12 is no TIFF header",
        b"Exif\0\0MM\0*\xff\xff\xff\xff\x01\x12",
    ],
)
def test_an_image_with_damaged_exif_is_read_as_it_is(format, exif, recwarn):
    image = noise(30, 20)
    pixels = ImageReader().open(encoded(image, format, exif=exif)).pixels()
    assert distance(pixels, by_pillow(encoded(image, format))) == 0
    assert not recwarn
