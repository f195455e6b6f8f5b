"""Open bytes and in-memory images as pictures."""

import io
from collections.abc import Callable
from functools import partial
from typing import get_args

from PIL import Image

from shardprep.errors import BadInputError, OptionError
from shardprep.media.images import jpeg_markers, png
from shardprep.media.images.color import Color, flattened
from shardprep.media.images.formats import PILLOW_FORMATS, format_of, is_pdf, why_unreadable
from shardprep.media.images.in_place import load_in_place
from shardprep.media.images.jpeg import JpegDecoder
from shardprep.media.images.optional import optional
from shardprep.media.images.orientation import (
    UPRIGHT,
    may_hold_orientation,
    orientation_in,
    orientation_of,
)
from shardprep.media.images.pdf import PdfFile
from shardprep.media.images.picture import Picture, Workspace
from shardprep.media.images.raster import Buffer, Raster
from shardprep.media.images.resize import Resample, Resizer
from shardprep.media.images.strict import check_size, strict_pillow
from shardprep.media.images.tiff import TiffFile
from shardprep.media.resize_mode import ResizeMode


class ImageReader:
    """Opens images. It reuses its memory, so each worker or thread needs its own.

    Args:
        resize: "exact" is Pillow's resize, bit for bit. "fast" uses SIMD, and is within
            2 levels of it. "draft" is "fast", but also decodes a large JPEG at a reduced scale,
            never below twice the target.
        resample: The filter, as Pillow defines it.
        exif_rotate: Turn images upright by their EXIF or XMP orientation. The decoders of TIFF
            and HEIF always do.
        background: What shows through transparent pixels. None discards alpha instead.
        scale_16bit: Scale 16-bit grey to 256 levels, instead of clipping it at 255.
        max_pixels: Larger images are refused before they are decoded.
    """

    def __init__(
        self,
        *,
        resize: ResizeMode = "fast",
        resample: Resample = "bilinear",
        exif_rotate: bool = True,
        background: Color | None = (255, 255, 255),
        scale_16bit: bool = True,
        max_pixels: int = 256_000_000,
    ) -> None:
        if resize not in get_args(ResizeMode):
            raise OptionError(f"--resize must be fast, exact or draft, not {resize!r}")
        if resample not in get_args(Resample):
            raise OptionError(f"resample must be bilinear or bicubic, not {resample!r}")
        if background is not None:
            if len(background) != 3 or any(level not in range(256) for level in background):
                raise OptionError(f"--background needs 3 levels from 0 to 255, not {background!r}")
            background = (int(background[0]), int(background[1]), int(background[2]))
        if max_pixels < 1:
            raise OptionError(f"--max-pixels must be at least 1, not {max_pixels}")
        self._exif_rotate = exif_rotate
        self._background = background
        self._scale_16bit = scale_16bit
        self._max_pixels = max_pixels
        resizer = Resizer(resize != "exact", resample)
        self._workspace = Workspace(Buffer(), resizer, Buffer(), resize == "draft")
        self._jpeg = JpegDecoder(max_pixels, self._workspace.decoded)
        self._parsed: tuple[bytes, PdfFile | TiffFile] | None = None

    def open(self, data: bytes) -> Picture:
        """Open the bytes of an image file, whatever it was named. An animation gives frame one.

        Raises `BadInputError` for bytes that are no image, and `OptionError` for HEIF without
        its extra: what is installed must not decide which inputs a dataset holds.
        """
        if data.startswith(jpeg_markers.START):
            return self._open_jpeg(data)
        return self._open_with_pillow(data, partial(self._open_header, data))

    def open_page(self, data: bytes, page: int, dpi: int) -> Picture:
        """Open a page, counted from 0, of a PDF or TIFF. Any other image has only page 0.

        `dpi` applies to PDF alone. The last file stays parsed, so pass the same bytes object for
        each of its pages. A `BadInputError` for one page leaves the others readable.
        """
        if dpi < 1:
            raise OptionError(f"--dpi must be at least 1, not {dpi}")
        file = self._parse(data)
        if file is None:
            _check_page(page, 1)
            return self.open(data)
        if isinstance(file, TiffFile):
            _check_page(page, len(file.pages))
            return self._open_with_pillow(data, partial(self._open_tiff_header, file, page))
        _check_page(page, file.page_count)
        size = file.size(page, dpi)
        check_size(size, self._max_pixels)
        render = partial(file.render, page, size, self._workspace.decoded)
        return Picture(size, UPRIGHT, lambda reduction: render(), self._workspace)

    def adopt(self, image: Image.Image) -> Picture:
        """Take an in-memory image at its current frame, and treat it as its file would be.

        The image is loaded but never changed, and must not change while the picture is in use.
        `ImageOps.exif_transpose` drops the orientation, so its results are not turned twice.
        Draft mode resizes as fast mode does, since there is no decoding left to save.
        """
        if image.format == "EPS" and getattr(image, "tile", None):
            raise BadInputError("EPS is not supported, as loading it runs Ghostscript")
        with strict_pillow(self._max_pixels, "the image is truncated, damaged or closed"):
            check_size(image.size, self._max_pixels)
            return self._picture_of(image)

    def _parse(self, data: bytes) -> PdfFile | TiffFile | None:
        if self._parsed is None or self._parsed[0] is not data:
            self._parsed = None
            if format_of(data) == "TIFF":
                self._parsed = data, TiffFile(data)
            elif is_pdf(data):
                self._parsed = data, PdfFile(data)
        return self._parsed[1] if self._parsed else None

    def _open_with_pillow(self, data: bytes, open_header: Callable[[], Image.Image]) -> Picture:
        reason = why_unreadable(data)
        with strict_pillow(self._max_pixels, reason):
            image = open_header()
            orientation = UPRIGHT
            # Pillow decodes a PNG to look for metadata, which may follow the pixels.
            if image.format != "PNG":
                orientation = orientation_of(image)
            elif png.may_hold_orientation(data):
                return self._picture_of(image)
            if image.format == "TIFF" and orientation != UPRIGHT:  # Loading it turns it.
                return self._picture_of(image)

        def decode(reduction: int) -> Raster:
            if plain := png.decode_plain_png(data, self._workspace.decoded):
                return plain
            with strict_pillow(self._max_pixels, reason):
                # Afresh, as Pillow hands over half an image when a failed load is repeated.
                fresh = open_header()
                raster = load_in_place(fresh, self._workspace.decoded)
                if fresh.size != size:
                    raise BadInputError(reason)
                return raster or self._raster_of(fresh)

        size = image.size
        return Picture(size, orientation if self._exif_rotate else UPRIGHT, decode, self._workspace)

    def _open_jpeg(self, data: bytes) -> Picture:
        header = jpeg_markers.read_header(data)
        check_size(header.size, self._max_pixels)
        orientation = UPRIGHT
        if self._exif_rotate and may_hold_orientation(header.exif, header.xmp):
            with strict_pillow(self._max_pixels, jpeg_markers.DAMAGED):
                orientation = orientation_in(header.exif, header.xmp)
        decode = partial(self._jpeg.decode, data, header)
        decode_rgb = partial(self._jpeg.decode_rgb, data, header)
        return Picture(header.size, orientation, decode, self._workspace, decode_rgb)

    def _open_header(self, data: bytes) -> Image.Image:
        image: Image.Image
        if format_of(data) != "HEIF":
            image = Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)
        elif pillow_heif := optional("pillow_heif"):
            image = pillow_heif.HeifImageFile(io.BytesIO(data))
        else:
            raise OptionError("HEIC and HEIF images need another package: pip install pillow-heif")
        check_size(image.size, self._max_pixels)
        return image

    def _open_tiff_header(self, file: TiffFile, page: int) -> Image.Image:
        image = Image.open(file.starting_at(page), formats=["TIFF"])
        check_size(image.size, self._max_pixels)
        return image

    def _picture_of(self, image: Image.Image) -> Picture:
        image.load()
        orientation = orientation_of(image) if self._exif_rotate else UPRIGHT
        raster = self._raster_of(image)
        return Picture(image.size, orientation, lambda reduction: raster, self._workspace)

    def _raster_of(self, image: Image.Image) -> Raster:
        return Raster(flattened(image, self._background, self._scale_16bit))


def _check_page(page: int, count: int) -> None:
    if not 0 <= page < count:
        raise BadInputError(f"there is no such page: the file has {count}")
