"""One image that a caller has at hand, as for inference."""

import os

from PIL.Image import Image

from shardprep.errors import OptionError
from shardprep.media.files import read_file, stamp_listed_file
from shardprep.media.images import ImageReader, Picture

ImageLike = Image | bytes | str | os.PathLike[str]


def picture_of(
    reader: ImageReader, image: ImageLike, page: int = 0, dpi: int | None = None
) -> Picture:
    """With a `dpi`, a file is taken for a document that has pages."""
    if isinstance(image, Image):
        return reader.adopt(image)
    if isinstance(image, str | os.PathLike):
        image = read_file(".", stamp_listed_file(".", os.fspath(image)))
    if not isinstance(image, bytes):
        raise OptionError(
            f"give a PIL image, a path or a file's bytes, not {type(image).__name__}."
        )
    return reader.open_page(image, page, dpi) if dpi else reader.open(image)
