import struct

import numpy as np
import pytest
from PIL import Image

from shardprep.codecs.image.probe import count_pages
from shardprep.codecs.image.reader import ImageReader
from shardprep.errors import BadInputError
from tests.codecs.image.documents import directories, text_page, tiff
from tests.codecs.image.drawings import by_pillow, encoded, noise, opened


def pages_of(tmp_path, data):
    (tmp_path / "scan").write_bytes(data)
    reader, count = ImageReader(), count_pages(str(tmp_path / "scan"))
    pictures = [reader.open_page(data, page, 200) for page in range(count)]
    return [picture.pixels().copy() for picture in pictures]


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}])
def test_each_page_has_its_own_size_mode_and_pixels(tmp_path, options):
    images = [noise(30 + i, 20, mode, i) for i, mode in enumerate(["RGB", "1", "P", "L"])]
    data = encoded(images[0], "TIFF", save_all=True, append_images=images[1:], **options)
    for pixels, image in zip(pages_of(tmp_path, data), images, strict=True):
        assert np.array_equal(pixels, image.convert("RGB"))


def test_thumbnails_and_masks_are_not_pages(tmp_path):
    thumbnail, mask, old, page = (
        (noise(width, 5), {"tiffinfo": tags})
        for width, tags in [(3, {254: 1}), (4, {254: 4}), (5, {255: 2}), (9, {254: 2})]
    )
    data = tiff(thumbnail, page, mask, old, noise(8, 5))
    assert [pixels.shape[1] for pixels in pages_of(tmp_path, data)] == [9, 8]
    assert len(pages_of(tmp_path, tiff(thumbnail))) == 1


def test_later_pages_are_treated_as_single_images_are(tmp_path):
    pages = [
        (noise(9, 5), {"tiffinfo": {274: 6}}),
        (Image.new("I;16", (4, 4), 0x8000), {}),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), {}),
        (text_page(96, 48, "1"), {"compression": "group4", "dpi": (204, 98)}),
    ]
    _, turned, deep, clear, fax = pages_of(tmp_path, tiff(noise(2, 2), *pages))
    assert np.array_equal(turned, np.rot90(noise(9, 5), -1))
    assert (deep == 128).all()
    assert (clear == 255).all()
    assert np.array_equal(fax, pages[3][0].convert("RGB"))


def test_a_big_endian_file_is_read(tmp_path):
    image = Image.frombytes("I;16B", (2, 1), b"\x80\x00\x40\x00")
    data = tiff(image, image)
    assert data.startswith(b"MM")
    assert [pixels[0, :, 0].tolist() for pixels in pages_of(tmp_path, data)] == [[128, 64]] * 2


@pytest.mark.parametrize(("tag", "value"), [(259, 9999), (273, 1 << 30), (256, 60000)])
def test_a_bad_page_leaves_the_others_readable(tag, value, capfd):
    data = bytearray(tiff(*[(noise(9, 5, seed=i), {"compression": "tiff_lzw"}) for i in (0, 1)]))
    for entry in range(*directories(data)[0], 12):
        if struct.unpack_from("<H", data, entry) == (tag,):
            struct.pack_into("<I", data, entry + 8, value)
    data, reader = bytes(data), ImageReader(max_pixels=1000)
    with pytest.raises(BadInputError):
        reader.open_page(data, 0, 200).pixels()
    assert np.array_equal(reader.open_page(data, 1, 200).pixels(), noise(9, 5, seed=1))
    assert capfd.readouterr().err == ""


def test_a_broken_chain_of_pages_is_refused_rather_than_shortened(tmp_path):
    data = tiff(noise(9, 5), noise(9, 5), noise(9, 5))
    (first, _), (_, link), (last, _) = directories(data)
    relinked = [
        data[:link] + struct.pack("<I", target) + data[link + 4 :]
        for target in (first - 2, len(data) + 9, link + 4)
    ]
    for broken in [data[:4], data[:4] + bytes(4), data[: last + 5], *relinked]:
        with pytest.raises(BadInputError, match="page directory"):
            pages_of(tmp_path, broken)


def test_an_ordinary_image_has_only_page_zero(tmp_path):
    data = encoded(noise(9, 5), "GIF", save_all=True, append_images=[noise(9, 5, seed=1)])
    (only,) = pages_of(tmp_path, data)
    assert np.array_equal(only, by_pillow(data))
    with pytest.raises(BadInputError, match="no such page"):
        ImageReader().open_page(data, 1, 200)


def test_a_real_scan_gives_pillows_pages(external):
    path = external / "data/documents/multipage/bebel_3pages_g4.tif"
    assert count_pages(str(path)) == 3
    image = opened(path.read_bytes())
    image.seek(1)
    page = ImageReader(resize="exact").open_page(path.read_bytes(), 1, 200)
    expected = image.convert("L").resize((99, 150), Image.Resampling.BILINEAR).convert("RGB")
    assert np.array_equal(page.resized(99, 150), expected)


@pytest.mark.parametrize("resize", ["exact", "fast"])
def test_large_pages_that_share_memory_keep_their_own_pixels(resize, either_kernels):
    reader, opened_pages = ImageReader(resize=resize), []
    for seed, mode in enumerate(["RGB", "L", "1"]):
        image = noise(259, 256, mode, seed)
        packed = tiff((image, {"compression": "group4" if mode == "1" else "packbits"}))
        for data in (tiff(image), packed, encoded(image, "PNG", compress_level=0)):
            picture = reader.open_page(data, 0, 200)
            opened_pages.append((image, picture, picture.resized(40, 30)))
    for image, picture, small in opened_pages:
        assert np.array_equal(picture.pixels(), image.convert("RGB"))
        assert np.array_equal(picture.resized(40, 30), small)
