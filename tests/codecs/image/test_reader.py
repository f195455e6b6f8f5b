import subprocess
import sys

import numpy as np
import PIL
import pillow_heif
import pytest
from PIL import Image

from shardprep.codecs.image.libraries import library_versions
from shardprep.codecs.image.reader import ImageReader
from shardprep.errors import BadInputError, OptionError
from tests.codecs.image.drawings import (
    by_pillow,
    distance,
    encoded,
    exif_with,
    noise,
    opened,
    psnr,
    scene,
)
from tests.sources.listing import is_image_file

SIGNED_FORMATS = ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000", "QOI"]


@pytest.mark.parametrize("format", [*SIGNED_FORMATS, "TGA", "PCX", "ICO", "SGI", "DDS"])
def test_a_file_and_its_image_give_the_same_pixels(format):
    data = encoded(scene(32, 32), format)
    reader = ImageReader()
    from_file, from_image = reader.open(data), reader.adopt(opened(data))
    assert distance(from_file.pixels(), by_pillow(data)) == 0
    assert distance(from_file.resized(20, 9), from_image.resized(20, 9)) == 0


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_an_animation_gives_its_first_frame(format):
    first, second = (Image.new("RGB", (16, 16), color) for color in ("red", "blue"))
    data = encoded(first, format, save_all=True, append_images=[second])
    assert distance(ImageReader().open(data).pixels(), np.asarray(first)) < 8


def test_heif_opens_with_its_extra(tmp_path):
    image = scene(64, 64)
    pillow_heif.from_pillow(image).save(tmp_path / "photo", quality=95)
    assert is_image_file(str(tmp_path / "photo"))
    pixels = ImageReader().open((tmp_path / "photo").read_bytes()).pixels()
    assert psnr(pixels, np.asarray(image)) > 25


def test_heif_without_its_extra_stops_the_job_with_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(OptionError, match=r"pip install pillow-heif"):
        ImageReader().open(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_an_adopted_image_is_left_as_it_was(mode):
    image = opened(encoded(noise(30, 20, mode), "PNG", exif=exif_with(6)))

    def state():
        return image.tobytes(), image.mode, image.size, dict(image.info), dict(image.getexif())

    before = state()
    picture = ImageReader().adopt(image)
    picture.pixels()[:] = 0
    picture.resized(20, 30)[:] = 0
    assert state() == before


def test_an_image_that_cannot_be_adopted_is_rejected():
    closed = noise(4, 4)
    closed.close()
    for image, reason in [
        (closed, "closed"),
        (Image.new("RGB", (0, 4)), "no pixels"),
        (opened(encoded(noise(4, 4), "EPS")), "Ghostscript"),
    ]:
        with pytest.raises(BadInputError, match=reason):
            ImageReader().adopt(image)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"resize": "best"}, "--resize"),
        ({"background": (0, 0)}, "--background"),
        ({"background": (0, 0, 256)}, "--background"),
        ({"max_pixels": 0}, "--max-pixels"),
    ],
)
def test_an_impossible_option_is_named(options, named):
    with pytest.raises(OptionError, match=named):
        ImageReader(**options)


def test_familiar_extensions_decide_without_a_look_inside(tmp_path):
    for name in ["a.jpg", "a.JPG", "take 2.0.Png", "a.tif", "a.HEIC", "a.webp"]:
        assert is_image_file(str(tmp_path / name))
    for name in ["a.txt", "a.jpg.JSON", "a.md", "a.csv", "a.xml", "Thumbs.db"]:
        (tmp_path / name).write_bytes(encoded(noise(4, 4)))
        assert not is_image_file(str(tmp_path / name))


@pytest.mark.parametrize("format", SIGNED_FORMATS)
def test_an_image_with_an_unfamiliar_name_is_known_by_its_content(format, tmp_path):
    (tmp_path / "scan.0001").write_bytes(encoded(noise(8, 8), format))
    assert is_image_file(str(tmp_path / "scan.0001"))


def test_other_files_with_unfamiliar_names_are_passed_over(tmp_path):
    for content in [b"", b"BMW photos, taken in May", b"P1 is the first set", b"\0\0\0 ftypisom"]:
        (tmp_path / "NOTES").write_bytes(content)
        assert not is_image_file(str(tmp_path / "NOTES"))
    assert not is_image_file(str(tmp_path / "absent"))
    assert not is_image_file(str(tmp_path))


def test_versions_name_the_libraries_that_are_used(monkeypatch):
    assert set(library_versions("fast")) == {"pillow", "simplejpeg", "cykooz.resizer"}
    assert set(library_versions("exact")) == {"pillow", "simplejpeg"}
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    monkeypatch.setitem(sys.modules, "cykooz_resizer", None)
    assert library_versions("draft") == {"pillow": PIL.__version__}


def test_making_a_reader_imports_nothing_heavy():
    code = (
        "import sys; from shardprep.codecs.image.reader import ImageReader; ImageReader();"
        "print({'torch', 'pillow_heif'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
