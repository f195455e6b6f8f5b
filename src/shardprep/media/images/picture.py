"""One image, decoded when its pixels are first asked for."""

from collections.abc import Callable
from dataclasses import dataclass

from shardprep.errors import OptionError
from shardprep.media.images.orientation import UPRIGHT, turned, turned_size
from shardprep.media.images.raster import Buffer, Pixels, Raster, rgb_array
from shardprep.media.images.resize import Resizer, Size, reduction_for


@dataclass(frozen=True, slots=True)
class Workspace:
    """What the pictures of one reader share."""

    decoded: Buffer
    resizer: Resizer
    full_size: Buffer
    draft: bool


class Picture:
    """An upright RGB image of `width` by `height` pixels, made by an `ImageReader`.

    Damage beyond the header shows only on decoding, so both methods can raise `BadInputError`.

    Several pictures of one reader can be in use together. They share memory, so one may be decoded
    again if another was decoded since: finishing with one before the next is faster.
    """

    def __init__(
        self,
        stored: Size,
        orientation: int,
        decode: Callable[[int], Raster],
        workspace: Workspace,
        decode_rgb: Callable[[Buffer], Pixels | None] | None = None,
    ) -> None:
        self.width, self.height = turned_size(stored, orientation)
        self._stored = stored
        self._orientation = orientation
        self._decode = decode
        self._decode_rgb = decode_rgb
        self._workspace = workspace
        self._raster: Raster | None = None
        self._upright: Raster | None = None

    def resized(self, width: int, height: int) -> Pixels:
        """The image at this size, as a C-contiguous (height, width, 3) array of uint8.

        The array is the caller's to keep and to change. In draft mode one decode serves every
        later size that it is fine enough for, so ask for the largest first.
        """
        if width < 1 or height < 1:
            raise OptionError(f"cannot resize to {width}x{height}: each side must be at least 1")
        size = (int(width), int(height))
        resizer = self._workspace.resizer
        target = turned_size(size, self._orientation)
        reduction = reduction_for(self._stored, target) if self._workspace.draft else 1
        if reduction == 1 and resizer.keeps_pillows_order:
            # Pillow rounds and clips between its passes, so turning afterwards would change bits.
            upright = self._decoded_upright()
            return rgb_array(resizer.resize(upright, (self.width, self.height), size))
        resized = resizer.resize(self._decoded(reduction), self._stored, target)
        if self._orientation != UPRIGHT:
            resized = Raster(turned(resized.image, self._orientation))
        return rgb_array(resized)

    def pixels(self) -> Pixels:
        """The whole image, as a C-contiguous (height, width, 3) array of uint8, in every mode.

        The array is valid until the next call of `pixels` on any picture of the same reader.
        Nothing else touches it, and changing it does not change the picture. If `resized` is
        wanted too, call it first: then one decode serves both.
        """
        if self._decode_rgb and self._raster is None and self._orientation == UPRIGHT:
            pixels = self._decode_rgb(self._workspace.full_size)
            if pixels is not None:
                return pixels
        return rgb_array(self._decoded_upright(), self._workspace.full_size)

    def _decoded(self, reduction: int) -> Raster:
        raster = self._raster
        if raster is None or raster.reduction > reduction:
            raster = self._raster = self._decode(reduction)
        elif self._workspace.decoded.overwrote(raster):
            # At the same scale as before, so that other pictures never change this one's pixels.
            raster = self._raster = self._decode(raster.reduction)
        return raster

    def _decoded_upright(self) -> Raster:
        if self._orientation == UPRIGHT:
            return self._decoded(1)
        if self._upright is None:
            self._upright = Raster(turned(self._decoded(1).image, self._orientation))
        return self._upright
