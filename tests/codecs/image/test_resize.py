import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st

from shardprep.codecs.image.reader import ImageReader
from shardprep.errors import OptionError
from tests.codecs.image.drawings import by_pillow, distance, encoded, exif_with, noise, psnr, scene

TOLERANCE = {"exact": 0, "fast": 2}


@pytest.fixture
def decodes(monkeypatch):
    """The (height, width) of each JPEG decode."""
    shapes = []
    decode = simplejpeg.decode_jpeg

    def recording(*args, **options):
        pixels = decode(*args, **options)
        shapes.append(pixels.shape[:2])
        return pixels

    monkeypatch.setattr(simplejpeg, "decode_jpeg", recording)
    return shapes


@pytest.mark.parametrize("resize", TOLERANCE)
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_each_mode_keeps_to_its_distance_from_pillow(resize, format, mode, any_wheels):
    data = encoded(noise(97, 61, mode), format)
    picture = ImageReader(resize=resize).open(data)
    for size in [(32, 16), (97, 61), (97, 20), (200, 130), (16, 160), (1, 1)]:
        pixels = picture.resized(*size)
        assert pixels.dtype == np.uint8
        assert pixels.flags.c_contiguous
        assert distance(pixels, by_pillow(data, size)) <= TOLERANCE[resize]
    assert distance(picture.pixels(), by_pillow(data)) == 0
    assert distance(ImageReader(resize=resize).open(data).pixels(), by_pillow(data)) == 0


@pytest.mark.parametrize("resize", TOLERANCE)
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (499, 1), (1, 499), (10000, 2), (2, 10000)])
def test_extreme_shapes_resize_like_any_other(resize, format, shape):
    data = encoded(noise(*shape), format)
    picture = ImageReader(resize=resize).open(data)
    for size in [(1, 1), (16, 16), (4096, 16), (16, 1024), (96, 80)]:
        assert distance(picture.resized(*size), by_pillow(data, size)) <= TOLERANCE[resize]


@settings(max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    size=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    orientation=st.integers(1, 8),
    subsampling=st.integers(0, 2),
)
def test_the_distances_hold_for_any_shape_and_turn(shape, size, orientation, subsampling):
    data = encoded(noise(*shape), exif=exif_with(orientation), subsampling=subsampling)
    for resize, tolerance in TOLERANCE.items():
        pixels = ImageReader(resize=resize).open(data).resized(*size)
        assert distance(pixels, by_pillow(data, size)) <= tolerance


def test_a_jpeg_is_decoded_only_when_needed_and_only_once(decodes):
    picture = ImageReader().open(encoded(scene(64, 48)))
    assert (picture.width, picture.height, decodes) == (64, 48, [])
    picture.resized(16, 16)
    picture.resized(80, 32)
    picture.pixels()
    assert decodes == [(48, 64)]


@pytest.mark.parametrize(
    ("size", "decoded"),
    [
        ((40, 30), (60, 80)),
        ((41, 30), (120, 160)),
        ((40, 61), (240, 320)),
        ((161, 9), (480, 640)),
    ],
)
def test_draft_decodes_as_small_as_it_can_but_never_below_twice_the_target(size, decoded, decodes):
    ImageReader(resize="draft").open(encoded(scene(640, 480))).resized(*size)
    assert decodes == [decoded]


def test_draft_decodes_again_only_for_a_size_that_needs_more_detail(decodes):
    data = encoded(scene(640, 480))
    picture = ImageReader(resize="draft").open(data)
    picture.resized(80, 60)
    picture.resized(20, 15)
    assert distance(picture.pixels(), by_pillow(data)) == 0
    assert decodes == [(120, 160), (480, 640)]


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("orientation", [1, 7])
def test_draft_stays_aligned_when_the_sides_do_not_divide(mode, orientation, any_wheels):
    data = encoded(scene(321, 329, mode), exif=exif_with(orientation), subsampling=0, quality=95)
    pixels = ImageReader(resize="draft").open(data).resized(20, 18)
    assert psnr(pixels, by_pillow(data, (20, 18))) > 44


@pytest.mark.parametrize("resize", ["fast", "exact", "draft"])
def test_pictures_of_one_reader_do_not_disturb_each_other(resize):
    files = [encoded(noise(90, 80 - seed, seed=seed)) for seed in range(3)]
    alone = [ImageReader(resize=resize).open(data).resized(16, 16) for data in files]
    reader = ImageReader(resize=resize)
    pictures = [reader.open(data) for data in files]
    kept = [picture.resized(16, 16) for picture in pictures * 2]
    assert np.array_equal(kept, alone * 2)


def test_full_size_pixels_last_until_the_next_ones_and_are_safe_to_change():
    reader = ImageReader()
    data = encoded(noise(700, 400))
    picture = reader.open(data)
    pixels = picture.pixels()
    reader.open(encoded(noise(50, 50, seed=1))).resized(20, 20)
    assert distance(pixels, by_pillow(data)) == 0
    pixels[:] = 0
    picture.resized(700, 400)[:] = 0
    again = picture.pixels()
    assert distance(again, by_pillow(data)) == 0
    assert np.shares_memory(pixels, again)


def test_an_empty_size_is_refused():
    with pytest.raises(OptionError, match="0x5"):
        ImageReader().adopt(noise(4, 4)).resized(0, 5)
