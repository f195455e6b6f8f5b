"""Decode JPEGs: ordinary ones with simplejpeg into reused memory, the rest with Pillow."""

import io
import re

from PIL import Image

from shardprep.errors import BadInputError
from shardprep.media.images.jpeg_markers import DAMAGED, END, JpegHeader, bare_image
from shardprep.media.images.optional import optional
from shardprep.media.images.raster import Buffer, Raster, view
from shardprep.media.images.strict import check_size, strict_pillow

# The libjpeg warnings which mean that it made pixels up.
_LOST_PIXELS = re.compile("premature end of data segment|bad (Huffman|arithmetic)|instead of RST")

# Arbitrary coded data, with every restart marker so that it is read wherever a scan broke off.
_FILLER = b"".join(bytes([*range(90 + n, 250, 5), 0xFF, 0xD0 + n % 8]) for n in range(9))


class JpegDecoder:
    """Gives Pillow's pixels, and refuses a file that Pillow would fill in with grey."""

    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._simplejpeg = optional("simplejpeg")
        self._buffer = Buffer()
        self._latest: Raster | None = None

    def overwrote(self, raster: Raster) -> bool:
        """Whether the memory of an earlier result has been used again."""
        return raster.memory is not None and raster is not self._latest

    def decode(self, data: bytes, header: JpegHeader, reduction: int) -> Raster:
        """Decode at 1/`reduction` of the size. The next call may overwrite the result."""
        width, height = (-(-side // reduction) for side in header.size)
        if self._simplejpeg and header.channels in (1, 3):
            grey = header.channels == 1
            self._latest = None
            memory = self._buffer.take(height, width, 1 if grey else 4)
            try:
                self._simplejpeg.decode_jpeg(
                    data,
                    "GRAY" if grey else "RGBX",
                    fastdct=False,
                    fastupsample=False,
                    min_height=height if reduction > 1 else 0,
                    min_width=width if reduction > 1 else 0,
                    buffer=memory,
                    strict=True,
                )
            except ValueError as error:
                if _LOST_PIXELS.search(str(error)):
                    raise BadInputError(DAMAGED) from error
            else:
                self._latest = Raster(view(memory, "L" if grey else "RGBX"), memory, reduction)
                return self._latest
        return Raster(self._decode_unusual(data, header, reduction), None, reduction)

    def _decode_unusual(self, data: bytes, header: JpegHeader, reduction: int) -> Image.Image:
        # libjpeg reports only its first warning, so a harmless one hides a truncation, and Pillow
        # reports none. But a whole image ignores bytes after its last scan, and a cut one draws
        # them.
        bare, has_end = bare_image(data)
        if not has_end and not header.single_scan:
            raise BadInputError(DAMAGED)
        with strict_pillow(self._max_pixels, DAMAGED):
            image = self._load(bare + END, reduction)
            if image.tobytes() != self._load(bare + _FILLER + END, reduction).tobytes():
                raise BadInputError(DAMAGED)
            return image if image.mode in ("L", "RGB") else image.convert("RGB")

    def _load(self, data: bytes, reduction: int) -> Image.Image:
        image = Image.open(io.BytesIO(data), formats=["JPEG"])
        check_size(image.size, self._max_pixels)
        if reduction > 1:
            image.draft(None, (image.width // reduction, image.height // reduction))
        image.load()
        return image
