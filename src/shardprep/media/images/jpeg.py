"""Decode JPEGs: ordinary ones with simplejpeg into reused memory, the rest with Pillow."""

import io
import re

from PIL import Image

from shardprep.errors import BadInputError
from shardprep.media.images.jpeg_markers import DAMAGED, END, JpegHeader, bare_image, has_every_scan
from shardprep.media.images.optional import optional
from shardprep.media.images.raster import Buffer, Pixels, Raster
from shardprep.media.images.strict import check_size, strict_pillow

# The libjpeg warnings which mean that it made pixels up.
_LOST_PIXELS = re.compile("premature end of data segment|bad (Huffman|arithmetic)|instead of RST")

_ARBITRARY_CODED_DATA = bytes(range(90, 250, 3))


class JpegDecoder:
    """Gives Pillow's pixels, and refuses a file that Pillow would fill in with grey."""

    def __init__(self, max_pixels: int, buffer: Buffer) -> None:
        self._max_pixels = max_pixels
        self._simplejpeg = optional("simplejpeg")
        self._buffer = buffer

    def decode(self, data: bytes, header: JpegHeader, reduction: int) -> Raster:
        """Decode at 1/`reduction` of the size. The next call may overwrite the result."""
        if not has_every_scan(data, header):
            raise BadInputError(DAMAGED)
        width, height = (-(-side // reduction) for side in header.size)
        memory = self._buffer.take(height, width, 1 if header.channels == 1 else 4)
        if self._fill(memory, data, header):
            return self._buffer.raster(memory, reduction)
        return Raster(self._decode_unusual(data, reduction), None, reduction)

    def decode_rgb(self, data: bytes, header: JpegHeader, buffer: Buffer) -> Pixels | None:
        """Decode an ordinary JPEG straight into packed RGB. Any other gives None."""
        memory = buffer.take(header.size[1], header.size[0], 3)
        return memory if has_every_scan(data, header) and self._fill(memory, data, header) else None

    def _fill(self, memory: Pixels, data: bytes, header: JpegHeader) -> bool:
        """Decode to the shape of `memory`, or return False if that is a job for Pillow."""
        if self._simplejpeg is None or header.channels not in (1, 3):
            return False
        height, width, channels = memory.shape
        try:
            self._simplejpeg.decode_jpeg(
                data,
                {1: "GRAY", 3: "RGB", 4: "RGBX"}[channels],
                fastdct=False,
                fastupsample=False,
                # Zero rules out a lower scale that a tiny image's size rounds up from.
                min_height=0 if (width, height) == header.size else height,
                min_width=0 if (width, height) == header.size else width,
                buffer=memory,
                strict=True,
            )
        except ValueError as error:
            if _LOST_PIXELS.search(str(error)):
                raise BadInputError(DAMAGED) from error
            return False
        return True

    def _decode_unusual(self, data: bytes, reduction: int) -> Image.Image:
        # libjpeg reports only its first warning, so a harmless one hides a truncation, and Pillow
        # reports none. But a whole image ignores data after its last scan, and a cut one draws it.
        bare, restart = bare_image(data)
        continued = bare + _ARBITRARY_CODED_DATA + restart + _ARBITRARY_CODED_DATA
        with strict_pillow(self._max_pixels, DAMAGED):
            image = self._load(bare + END, reduction)
            if image.tobytes() != self._load(continued + END, reduction).tobytes():
                raise BadInputError(DAMAGED)
            return image if image.mode in ("L", "RGB") else image.convert("RGB")

    def _load(self, data: bytes, reduction: int) -> Image.Image:
        image = Image.open(io.BytesIO(data), formats=["JPEG"])
        check_size(image.size, self._max_pixels)
        if reduction > 1:
            image.draft(None, (image.width // reduction, image.height // reduction))
        image.load()
        return image
