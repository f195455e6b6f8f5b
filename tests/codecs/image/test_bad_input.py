import random
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from PIL import Image, ImageFile

from shardprep.codecs.image.reader import ImageReader
from shardprep.errors import BadInputError
from tests.codecs.image.drawings import by_pillow, distance, encoded, noise, opened, png

END = b"\xff\xd9"
JPEGS = {
    "baseline": encoded(noise(48, 40)),
    "progressive": encoded(noise(48, 40), progressive=True),
    "restarts": encoded(noise(48, 40), restart_marker_blocks=1),
    "grey": encoded(noise(48, 40, "L")),
    "cmyk": encoded(noise(48, 40, "CMYK")),
}
QUIRKS = {
    "none": lambda data: data,
    "bytes before a marker": lambda data: data.replace(b"\xff\xdb", b"stray\xff\xdb", 1),
    "bytes before the end": lambda data: data[:-2] + b"stray bytes after the last scan" + END,
    "trailing junk": lambda data: data + b"junk \xff\xd8\xff\xda\0\3",
    "future JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\7"),
}


@pytest.fixture(autouse=True)
def lenient_pillow(monkeypatch):
    """Many training scripts set this."""
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "the file is empty"),
        (b"\n<!DOCTYPE html><title>404</title>", "the file is an HTML page, not an image"),
        (b"version https://git-lfs.github.com/spec/v1\n", "the file is a Git LFS pointer, .*"),
        (b"a caption", "the file is not an image in a supported format"),
        (encoded(noise(4, 4), "EPS"), "the file is not an image in a supported format"),
        (b"\xff\xd8\xff", "the JPEG data is truncated or damaged"),
        (b"\x89PNG\r\n\x1a\n", "the PNG data is truncated or damaged"),
    ],
)
def test_what_is_no_image_is_rejected_with_a_fixed_reason(data, reason):
    with pytest.raises(BadInputError, match=f"^{reason}$"):
        ImageReader().open(data)


@pytest.mark.parametrize("kind", JPEGS)
def test_a_truncated_jpeg_is_never_filled_in(kind, any_wheels):
    for resize in ("fast", "draft"):
        reader = ImageReader(resize=resize)
        for quirk in ("none", "bytes before a marker"):
            data = QUIRKS[quirk](JPEGS[kind])
            cuts = [100, len(data) // 2, len(data) - 30]
            if kind == "restarts":
                cuts += [
                    data.index(bytes([0xFF, last])) + n for last in b"\xd3\xd7" for n in (0, 2)
                ]
            for cut in cuts:
                for ending in (b"", END):
                    with pytest.raises(BadInputError, match="JPEG data is truncated"):
                        reader.open(data[:cut] + ending).resized(6, 5)


def test_a_progressive_jpeg_that_stops_between_scans_is_rejected(any_wheels):
    data = JPEGS["progressive"]
    for ending in (b"", END):
        with pytest.raises(BadInputError, match="truncated"):
            ImageReader().open(data[: data.rindex(b"\xff\xc4")] + ending).pixels()


def test_a_jpeg_with_a_hole_in_it_is_rejected():
    data = JPEGS["restarts"]
    holed = data[: data.index(b"\xff\xd2")] + data[data.index(b"\xff\xd4") :]
    with pytest.raises(BadInputError, match="damaged"):
        ImageReader().open(holed).pixels()


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_with_a_harmless_quirk_opens(kind, any_wheels):
    reader = ImageReader()
    for quirk in QUIRKS.values():
        assert distance(reader.open(quirk(JPEGS[kind])).pixels(), by_pillow(JPEGS[kind])) == 0


def test_a_whole_jpeg_that_lacks_only_its_end_marker_opens(any_wheels):
    data = JPEGS["baseline"]
    assert distance(ImageReader().open(data[:-2]).pixels(), by_pillow(data)) == 0


@pytest.mark.parametrize("format", ["PNG", "GIF", "BMP", "TIFF"])
def test_other_truncated_files_fail_every_time_they_are_asked(format):
    data = encoded(noise(48, 40), format)
    half = data[: len(data) * 2 // 3]
    picture = ImageReader().open(half)
    assert (picture.width, picture.height) == (48, 40)
    for _ in range(2):
        with pytest.raises(BadInputError, match=f"the {format} data is truncated"):
            picture.pixels()
    with pytest.raises(BadInputError, match="truncated"):
        ImageReader().adopt(opened(half))


def test_a_failed_decode_does_not_spoil_an_earlier_picture():
    reader = ImageReader()
    good = reader.open(JPEGS["baseline"])
    good.resized(8, 8)
    with pytest.raises(BadInputError):
        reader.open(encoded(noise(48, 40, seed=1))[:-200] + END).resized(8, 8)
    assert distance(good.pixels(), by_pillow(JPEGS["baseline"])) == 0


def claiming_60000_square():
    jpeg = JPEGS["baseline"]
    at = jpeg.index(b"\xff\xc0") + 5
    return [jpeg[:at] + (60000).to_bytes(2) * 2 + jpeg[at + 4 :], png((60000, 60000), 8, 2, b"")]


@pytest.mark.parametrize("data", claiming_60000_square(), ids=["JPEG", "PNG"])
def test_a_giant_is_refused_before_memory_is_taken(data):
    reader = ImageReader()
    tracemalloc.start()
    try:
        with pytest.raises(BadInputError, match=r"3,600,000,000 pixels.*--max-pixels"):
            reader.open(data)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_max_pixels_is_the_only_limit(format, monkeypatch):
    image = noise(20, 10, "CMYK" if format == "JPEG" else "RGB")
    data = encoded(image, format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5)
    assert ImageReader(max_pixels=200).open(data).pixels().shape == (10, 20, 3)
    with pytest.raises(BadInputError, match="--max-pixels"):
        ImageReader(max_pixels=199).open(data)
    with pytest.raises(BadInputError, match="--max-pixels"):
        ImageReader(max_pixels=199).adopt(image)


def test_readers_in_threads_leave_the_process_settings_as_they_were():
    data = encoded(noise(64, 64), "PNG")
    before = (Image.MAX_IMAGE_PIXELS, list(warnings.filters))

    def rejects_half(_):
        with pytest.raises(BadInputError):
            ImageReader().open(data[: len(data) // 2]).pixels()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(rejects_half, range(100)))
    assert ImageFile.LOAD_TRUNCATED_IMAGES is True
    assert before == (Image.MAX_IMAGE_PIXELS, warnings.filters)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        *[(name, {}) for name in ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "ICO", "PPM")],
        ("JPEG", {"progressive": True}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_damaged_bytes_give_pixels_or_a_rejection_and_print_nothing(
    format, options, capfd, recwarn
):
    data = encoded(noise(16, 16), format, **options)
    reader = ImageReader(max_pixels=100_000)
    rng = random.Random(0)
    for _ in range(120):
        damaged = bytearray(data)
        for _ in range(3):
            damaged[rng.randrange(min(len(data), rng.choice([200, 9999])))] = rng.randrange(256)
        with suppress(BadInputError):
            assert reader.open(bytes(damaged)).resized(8, 4).shape == (4, 8, 3)
    assert capfd.readouterr().err == ""
    assert not recwarn
