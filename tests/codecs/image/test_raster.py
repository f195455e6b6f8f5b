"""Pages are decoded into reused memory, through a part of Pillow that is not public."""

import numpy as np
import PIL
import pytest
from PIL import ImageFile

from shardprep.codecs.image.raster import Buffer, load_in_place
from shardprep.codecs.image.reader import ImageReader
from tests.codecs.image.documents import text_page
from tests.codecs.image.drawings import by_pillow, encoded, opened

PAGES = [("1", "TIFF", {"compression": "group4"}), ("1", "PNG", {}), ("RGB", "PNG", {})]


@pytest.mark.skipif(PIL.__version__.startswith("11."), reason="it allocates regardless")
@pytest.mark.parametrize(("mode", "format", "options"), PAGES)
def test_pillow_still_decodes_into_the_memory_that_it_is_lent(mode, format, options):
    data = encoded(text_page(300, 240, mode), format, **options)
    raster = load_in_place(opened(data), Buffer())
    assert raster is not None
    assert (raster.memory[..., :3] == by_pillow(data)).all()


def test_a_pillow_that_ignores_the_memory_gives_the_same_pixels(monkeypatch):
    data = encoded(text_page(300, 240, "1"), "PNG")
    prepare = ImageFile.ImageFile.load_prepare

    def allocate(image):
        prepare(image)
        image.im = image.im.copy()

    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", allocate)
    assert load_in_place(opened(data), Buffer()) is None
    assert np.array_equal(ImageReader().open(data).pixels(), by_pillow(data))
