"""One image that a caller has at hand, as for inference."""

import os
from functools import partial

from PIL.Image import Image

from shardprep.errors import OptionError
from shardprep.media.files import read_file, stamp_listed_file
from shardprep.media.images import ImageReader, Picture
from shardprep.media.images.formats import check_start

ImageLike = Image | bytes | str | os.PathLike[str]


def picture_of(
    reader: ImageReader, image: ImageLike, page: int = 0, dpi: int | None = None
) -> Picture:
    """With a `dpi`, a file is taken for a document that has pages."""
    if isinstance(image, Image):
        return reader.adopt(image)
    if isinstance(image, str | os.PathLike):
        stamp = stamp_listed_file(".", os.fspath(image))
        check_start(partial(read_file, ".", stamp), stamp.size, pdfs=bool(dpi))
        image = read_file(".", stamp)
    if not isinstance(image, bytes):
        raise OptionError(
            f"give a PIL image, a path or a file's bytes, not {type(image).__name__}."
        )
    return reader.open_page(image, page, dpi) if dpi else reader.open(image)
