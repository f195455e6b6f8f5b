import numpy as np
import pytest
from PIL import Image

from shardprep import BadInputError
from shardprep.codecs.image.reader import ImageReader
from tests.codecs.image.drawings import by_pillow, distance, encoded, noise, opened, png

RAMP = np.linspace(0, 65535, 1024).astype(np.uint16).reshape(2, 512)
TEAL = (0, 128, 128)


def ink_then_nothing(mode):
    """One black pixel, and one that is transparent."""
    if mode in ("P", "PA"):
        image = Image.frombytes(mode, (2, 1), b"\0\1" if mode == "P" else b"\0\xff\1\0")
        image.putpalette([0] * 6)
        if mode == "P":
            image.info["transparency"] = 1
        return image
    image = Image.new(mode, (2, 1))
    image.putpixel((0, 0), (0,) * (len(mode) - 1) + (255,))
    return image


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_16_bit_grey_keeps_256_levels(format):
    data = encoded(Image.fromarray(RAMP), format)
    reader = ImageReader()
    for picture in [reader.open(data), reader.adopt(opened(data))]:
        assert distance(picture.pixels(), np.dstack([RAMP >> 8] * 3)) == 0


@pytest.mark.parametrize("dtype", [">u2", "<u2", "<i4"])
def test_16_bit_arrays_are_scaled_in_any_layout(dtype):
    pixels = ImageReader().adopt(Image.fromarray(RAMP.astype(dtype))).pixels()
    assert distance(pixels[..., 0], RAMP >> 8) == 0


def test_8_bit_levels_in_wide_integers_are_not_darkened():
    levels = np.arange(256, dtype=np.int32).reshape(16, 16)
    assert distance(ImageReader().adopt(Image.fromarray(levels)).pixels()[..., 0], levels) == 0


def test_16_bit_scaling_can_be_switched_off():
    data = encoded(Image.fromarray(RAMP), "PNG")
    assert distance(ImageReader(scale_16bit=False).open(data).pixels(), by_pillow(data)) == 0


@pytest.mark.parametrize("mode", ["RGBA", "RGBa", "LA", "La", "P", "PA"])
def test_transparency_shows_the_background_in_any_mode(mode):
    image = ink_then_nothing(mode)
    assert ImageReader().adopt(image).pixels().tolist() == [[[0, 0, 0], [255, 255, 255]]]
    assert ImageReader(background=TEAL).adopt(image).pixels().tolist() == [[[0, 0, 0], [*TEAL]]]
    assert not ImageReader(background=None).adopt(image).pixels().any()


@pytest.mark.parametrize(
    ("format", "mode"), [("PNG", "LA"), ("PNG", "P"), ("GIF", "P"), ("TIFF", "RGBA")]
)
def test_transparency_in_files_shows_the_background(format, mode):
    data = encoded(ink_then_nothing(mode), format)
    assert ImageReader(background=TEAL).open(data).pixels().tolist() == [[[0, 0, 0], [*TEAL]]]


@pytest.mark.parametrize(
    ("depth", "color_type", "row", "key"),
    [
        (1, 0, "40", "0001"),
        (2, 0, "20", "0002"),
        (4, 0, "07", "0007"),
        (8, 0, "0007", "0007"),
        (16, 0, "0000 0007", "0007"),
        (8, 2, "000000 000700", "0000 0007 0000"),
        (16, 2, "000000000000 123456789abc", "1234 5678 9abc"),
    ],
)
def test_a_transparent_colour_is_found_at_any_depth(depth, color_type, row, key):
    data = png((2, 1), depth, color_type, bytes.fromhex(row), tRNS=bytes.fromhex(key))
    reader = ImageReader(background=TEAL)
    for picture in [reader.open(data), reader.adopt(opened(data).copy())]:
        assert picture.pixels().tolist() == [[[0, 0, 0], [*TEAL]]]


def test_partial_alpha_blends_as_pillow_composites():
    image = noise(64, 64)
    image.putalpha(noise(64, 64, seed=1).getchannel(0))
    expected = Image.alpha_composite(Image.new("RGBA", image.size, TEAL), image).convert("RGB")
    assert distance(ImageReader(background=TEAL).adopt(image).pixels(), np.asarray(expected)) == 0


@pytest.mark.parametrize("mode", ["1", "L", "P", "F", "RGBX", "CMYK", "YCbCr", "HSV"])
def test_opaque_modes_convert_as_in_pillow(mode):
    image = noise(20, 10, mode)
    picture = ImageReader().adopt(image)
    assert distance(picture.pixels(), np.asarray(image.convert("RGB"))) == 0
    smaller = image.convert("RGB").resize((7, 5), Image.Resampling.BILINEAR)
    assert distance(picture.resized(7, 5), np.asarray(smaller)) <= 2


def float_tiff(levels):
    return encoded(Image.fromarray(np.array([levels], np.float32)), "TIFF")


@pytest.mark.parametrize(
    "levels", [[0, 0.5, 1], [0, 1], [-1, 1.1], [np.nan, 0.5, np.inf], [0, 30000, 65535]]
)
def test_floats_on_another_scale_are_rejected_with_the_cure(levels):
    data = float_tiff(levels)
    with pytest.raises(BadInputError, match="scale them to 0 to 255"):
        ImageReader().open(data).pixels()
    with pytest.raises(BadInputError, match="scale them to 0 to 255"):
        ImageReader().adopt(opened(data))


@pytest.mark.parametrize(
    "levels", [[0, 0], [-3, 0.5, 260], [0, 9, np.nan], [7, 90, 1e6], [0, 65535, 65535]]
)
def test_floats_that_are_levels_are_read_as_in_pillow(levels):
    data = float_tiff(levels)
    assert distance(ImageReader().open(data).pixels(), by_pillow(data)) == 0
