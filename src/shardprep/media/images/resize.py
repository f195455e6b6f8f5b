"""Bilinear resizing, by Pillow or with SIMD."""

from PIL import Image

from shardprep.media.images.optional import optional
from shardprep.media.images.raster import Buffer, Raster, view

Size = tuple[int, int]


def reduction_for(stored: Size, target: Size) -> int:
    """The most that a JPEG can shrink while decoding and still be twice the target each way."""
    for reduction in (8, 4, 2):
        # Below 8 pixels, several scales round to one size, and decoders choose differently.
        if all(s >= max(8, 2 * t * reduction) for s, t in zip(stored, target, strict=True)):
            return reduction
    return 1


class Resizer:
    """Resizes with SIMD if asked to and the wheel is there, and otherwise with Pillow."""

    def __init__(self, simd: bool) -> None:
        self._cykooz = cykooz = optional("cykooz_resizer") if simd else None
        self._buffer = Buffer()
        if cykooz:
            self._resizer = cykooz.Resizer()
            self._bilinear = cykooz.ResizeAlg.convolution(cykooz.FilterType.bilinear)
            self._options = cykooz.ResizeOptions(self._bilinear)

    @property
    def simd(self) -> bool:
        return self._cykooz is not None

    def resize(self, raster: Raster, stored: Size, target: Size) -> Raster:
        """Resize a raster whose full size is `stored`. The result lasts until the next call."""
        # A reduced decode rounds its size up, so its last row and column are partly padding.
        box = (0, 0, stored[0] / raster.reduction, stored[1] / raster.reduction)
        source = raster.image
        if self._cykooz is None:
            return Raster(source.resize(target, Image.Resampling.BILINEAR, box))

        options = self._options
        if raster.reduction > 1:
            crop = self._cykooz.CropBox(*box)
            options = self._cykooz.ResizeOptions(self._bilinear, crop_box=crop)
        if raster.memory is None or source.mode == "L":
            result = Image.new(source.mode, target, None)
            self._resizer.resize_pil(source, result, options)
            return Raster(result)

        # cykooz refuses RGBX, but to it CMYK is the same thing: four channels and no alpha.
        memory = self._buffer.take(target[1], target[0], 4)
        destination = self._buffer.view(memory, "CMYK")
        self._resizer.resize_pil(view(raster.memory, "CMYK"), destination, options)
        return Raster(self._buffer.view(memory, "RGBX"), memory)
