"""Bring any Pillow mode to opaque 8-bit grey or RGB."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardprep.errors import BadInputError

Color = tuple[int, int, int]

_BITS, _PHOTOMETRIC, _MAX_SAMPLE_VALUE, _SAMPLE_FORMAT = 258, 262, 281, 339  # TIFF's tags.
_WHITE_IS_ZERO, _SIGNED = 0, 2
_DEEP_COLOR = re.compile(r"[A-Z]{2};16[BLN]")  # In Pillow's name for the layout of stored pixels.
_LOW_RANGES = (255, 1023, 4095)


def flattened(image: Image.Image, background: Color | None, scale_16bit: bool) -> Image.Image:
    """Return an L or RGB version of a loaded image, or `image` itself if it is one."""
    if image.mode == "F":
        _check_levels(image)
    alpha = None
    if background is not None and image.mode not in ("P", "PA"):
        alpha = _alpha_from_key(image)
    if scale_16bit and _is_16bit(image):
        image = Image.fromarray(_high_bytes(image))
    if image.mode == "La":  # Pillow converts this to nothing else.
        image = image.convert("LA")

    if background is not None:
        if alpha is not None:
            return _composited(image.convert("RGB"), alpha, background)
        if image.mode in ("P", "PA", "LA", "RGBA", "RGBa") and image.has_transparency_data:
            rgba = image if image.mode == "RGBA" else image.convert("RGBA")
            return _composited(rgba, rgba, background)
    if image.mode in ("L", "RGB"):
        return image
    return image.convert("L" if image.mode == "1" else "RGB")


def is_deep_color(image: Image.Image) -> bool:
    """Tell whether a file that is not yet loaded has 16-bit colour, of which Pillow keeps half."""
    return any(_DEEP_COLOR.search(str(tile.args)) for tile in getattr(image, "tile", ())[:1])


def low_range(image: Image.Image, flat: Image.Image, *, deep_color: bool) -> int:
    """Return 255, 1023 or 4095 if a 16-bit image is dark because it ends there, and else 0.

    `flat` is what `flattened` made of it, with scaling.
    """
    if deep_color:
        top = int(np.asarray(flat).max()) << 8 | 255
    elif _is_16bit(image) and flat.convert("L").getextrema()[1] < 16:  # type: ignore[operator]
        top = int(np.asarray(image).max())
    else:
        return 0
    return next((end for end in _LOW_RANGES if 0 < top <= end), 0)


def _composited(image: Image.Image, alpha: Image.Image, background: Color) -> Image.Image:
    canvas = Image.new("RGB", image.size, background)
    canvas.paste(image, mask=alpha)
    return canvas


def _check_levels(floats: Image.Image) -> None:
    """Refuse floats that would come out blank. They name no scale, and Pillow assumes 255."""
    levels = np.asarray(floats)
    levels = levels[np.isfinite(levels)]
    # Both bounds are twice the scale's top, as filters overshoot it.
    beyond = levels[levels > 2 * 255]
    if levels.any() and levels.max() < 2:
        result = "black"
    elif 2 * beyond.size > levels.size and beyond.min() < beyond.max():
        result = "mostly white"
    else:
        return
    raise BadInputError(
        f"its pixels are floats from {levels.min():g} to {levels.max():g}, which would be "
        f"{result}; scale them to 0 to 255, or save the image with 8 or 16 bits"
    )


def _high_bytes(image: Image.Image) -> NDArray[np.uint8]:
    """Scale deep grey as Pillow does 16-bit colour. A TIFF's tags say which level is white."""
    levels, bits = np.asarray(image), 16
    tags = getattr(image, "tag_v2", {})
    if tags:
        levels, bits = _declared_levels(levels, tags)
    scaled: NDArray[np.uint8] = (levels.clip(0, (1 << bits) - 1) >> bits - 8).astype(np.uint8)
    return ~scaled if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else scaled


def _declared_levels(levels: NDArray[Any], tags: Mapping[int, Any]) -> tuple[NDArray[Any], int]:
    """Return a grey TIFF's levels, and the bits that its brightest possible one has."""
    stored, white, form = (
        np.ravel(tags.get(tag, 0))[0] for tag in (_BITS, _MAX_SAMPLE_VALUE, _SAMPLE_FORMAT)
    )
    bits = int(stored) - int(form == _SIGNED)
    if bits == 32:
        levels = levels.view(np.uint32)  # Pillow takes them as signed.
    # Some programs write their brightest pixel there, so it counts only if it names a depth.
    depths = {(1 << each) - 1: each for each in range(8, bits)}
    if white in depths and levels.max() <= white:
        return levels, depths[white]
    # Wide integers mostly hold 16-bit levels, as Pillow's own files do.
    return levels, 16 if bits > 16 and levels.max() < 1 << 24 else bits


def _is_16bit(image: Image.Image) -> bool:
    if image.mode != "I":
        return image.mode.startswith("I;16")
    # Mode I holds 16-bit PGM files, but also arrays of plain 8-bit values in wide integers.
    levels = np.asarray(image)
    if getattr(image, "tag_v2", {}).get(_SAMPLE_FORMAT, (1,)) == (1,) and image.format == "TIFF":
        levels = levels.view(np.uint32)
    return image.format == "PPM" or bool(levels.max() > 255)


def _alpha_from_key(image: Image.Image) -> Image.Image | None:
    """Return the mask of an image that names one colour transparent, as PNG's tRNS does.

    Pillow rescales the pixels of such a file to 8 bits but not the key, so its own conversion
    misses at other depths.
    """
    key = image.info.get("transparency")
    if image.mode == "RGB" and isinstance(key, tuple) and len(key) == 3:
        if max(key) > 255:
            key = tuple(channel >> 8 for channel in key)
        return Image.fromarray((np.asarray(image) != key).any(axis=2))
    if not isinstance(key, int) or not image.mode.startswith(("1", "L", "I")):
        return None
    if len(image.getbands()) > 1:
        return None
    if image.mode == "1":
        image, key = image.convert("L"), 255 if key else 0
    elif image.mode == "L":
        key = _widened(key, image)
    return Image.fromarray(np.asarray(image) != key)


def _widened(key: int, grey: Image.Image) -> int:
    """Scale the key of a 2- or 4-bit image. Once loaded, only its levels tell its depth."""
    levels = [level for level, count in enumerate(grey.histogram()) if count]
    for step in (85, 17):
        if key * step <= 255 and all(level % step == 0 for level in levels):
            return key * step
    return key
