import numpy as np
import pytest

from shardprep.codecs.image.reader import ImageReader
from tests.codecs.image.drawings import by_pillow, distance, opened, psnr
from tests.sources.listing import is_image_file


def files(external, pattern):
    paths = sorted((external / "data").glob(pattern))
    assert paths
    return paths


@pytest.mark.parametrize("folder", ["pngsuite", "formats"])
def test_every_variant_opens_and_equals_its_in_memory_image(external, folder):
    reader = ImageReader(background=(0, 128, 128))
    for path in files(external, f"image-variants/{folder}/*"):
        assert is_image_file(str(path))
        data = path.read_bytes()
        pixels = reader.open(data).resized(48, 32)
        assert pixels.shape == (32, 48, 3)
        if path.suffix not in (".heic", ".heif"):
            assert distance(pixels, reader.adopt(opened(data)).resized(48, 32)) == 0, path.name


def test_all_eight_orientations_show_the_same_landscape(external):
    reader = ImageReader()
    paths = files(external, "image-variants/exif-orientation/*")
    views = [reader.open(path.read_bytes()).resized(60, 40) for path in paths]
    assert all(np.abs(view.astype(int) - views[0]).mean() < 2 for view in views)


def test_photographs_keep_to_the_distances_from_pillow(external):
    exact, fast = ImageReader(resize="exact"), ImageReader()
    for path in files(external, "photos/coco/*"):
        data = path.read_bytes()
        expected = by_pillow(data, (288, 224))
        assert distance(exact.open(data).resized(288, 224), expected) == 0, path.name
        assert distance(fast.open(data).resized(288, 224), expected) <= 2, path.name


def test_draft_is_close_on_a_camera_file(external):
    data = files(external, "photos/camera/jolla.jpg")[0].read_bytes()
    pixels = ImageReader(resize="draft").open(data).resized(288, 224)
    assert psnr(pixels, by_pillow(data, (288, 224))) > 45
