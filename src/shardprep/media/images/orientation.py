"""EXIF orientation: which way is up."""

from PIL import Image

UPRIGHT = 1

_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def orientation_of(image: Image.Image) -> int:
    """The orientation, 1 to 8, in an image's EXIF or XMP. Damaged metadata counts as upright."""
    try:
        value = image.getexif().get(_TAG)
        return int(value) if value in _TURNS else UPRIGHT
    except Exception:  # Pillow's parser raises many types, and the pixels are still good.
        return UPRIGHT


def may_hold_orientation(exif: bytes, xmp: bytes) -> bool:
    """A quick test that spares most files the parsing of their metadata."""
    return b"\x01\x12" in exif or b"\x12\x01" in exif or b"tiff:Orientation" in xmp


def orientation_in(exif: bytes, xmp: bytes) -> int:
    """`orientation_of`, for metadata that was taken from a file without Pillow."""
    carrier = Image.Image()
    carrier.info.update(exif=exif, xmp=xmp)
    return orientation_of(carrier)


def turned_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """The upright size for a stored one, or the other way round."""
    return (size[1], size[0]) if orientation >= 5 else size


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """The upright image, which is `image` itself if it needs no turn."""
    return image if orientation == UPRIGHT else image.transpose(_TURNS[orientation])
