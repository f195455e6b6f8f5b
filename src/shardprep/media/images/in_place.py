"""Have Pillow decode a plain PNG or TIFF into reused memory."""

from PIL import Image

from shardprep.media.images.raster import Buffer, Raster

# Pillow holds these modes just as it holds L and RGBX: a bilevel pixel is a byte of 0 or 255.
_CHANNELS = {"1": 1, "L": 1, "RGB": 4}
# Below this the allocator reuses memory by itself.
_FEWEST_PIXELS = 1 << 16


def load_in_place(image: Image.Image, buffer: Buffer) -> Raster | None:
    """Load an upright image that was just opened. None means that it has memory of its own.

    For a bilevel page, this saves fresh memory twice over and a conversion to grey.
    """
    channels = _CHANNELS.get(image.mode)
    plain = image.format == "TIFF" or (image.format == "PNG" and "bbox" not in image.info)
    large = image.width * image.height >= _FEWEST_PIXELS
    if not (channels and plain and large) or "transparency" in image.info:
        image.load()
        return None
    memory = buffer.take(image.height, image.width, channels)
    memory.fill(0)  # Rows that a decoder skips must not show the page before.
    raster = buffer.raster(memory)
    image.im = lent = raster.image.im
    image.load()
    return raster if image.im is lent else None  # Older releases of Pillow allocate regardless.
