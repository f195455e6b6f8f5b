"""Bring any Pillow mode to opaque 8-bit grey or RGB."""

import numpy as np
from PIL import Image

from shardprep.errors import BadInputError

Color = tuple[int, int, int]


def flattened(image: Image.Image, background: Color | None, scale_16bit: bool) -> Image.Image:
    """Return an L or RGB version of a loaded image, or `image` itself if it is one."""
    if image.mode == "F":
        _check_levels(image)
    alpha = None
    if background is not None and image.mode not in ("P", "PA"):
        alpha = _alpha_from_key(image)
    if scale_16bit and _is_16bit(image):
        # The high byte, which is also what Pillow keeps of 16-bit colour.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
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


def _is_16bit(image: Image.Image) -> bool:
    if image.mode != "I":
        return image.mode.startswith("I;16")
    # Mode I holds 16-bit PGM files, but also arrays of plain 8-bit values in wide integers.
    return image.format == "PPM" or bool(np.asarray(image).max() > 255)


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
