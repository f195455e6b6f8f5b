"""Decoded pixels, in a layout that all the libraries can use without a copy."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardprep import kernels
from shardprep.codecs.image.libraries import load_quietly

Pixels = NDArray[np.uint8]

_MOST_BYTES_KEPT = 256 << 20
_MOST_VIEWS_KEPT = 256

# Pillow holds these modes just as it holds L and RGBX: a bilevel pixel is a byte of 0 or 255.
_IN_PLACE_CHANNELS = {"1": 1, "L": 1, "RGB": 4}
# Below this the allocator reuses memory by itself.
_FEWEST_IN_PLACE_PIXELS = 1 << 16


class Buffer:
    """Memory that is used again and again, as page faults can cost as much as decoding."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._views: dict[tuple[tuple[int, ...], str], Image.Image] = {}
        self._latest: Raster | None = None

    def take(self, height: int, width: int, channels: int) -> Pixels:
        """Return an array of this shape, which may overwrite the one taken before."""
        self._latest = None
        size = height * width * channels
        memory = self._memory
        if size > memory.size:
            memory = np.empty(size, np.uint8)
            if size <= _MOST_BYTES_KEPT:  # One giant must not swell a worker for good.
                self._memory = memory
                self._views.clear()
        return memory[:size].reshape(height, width, channels)

    def view(self, taken: Pixels, mode: str) -> Image.Image:
        """Return a writable Pillow image that shares a taken array of 1 or 4 channels."""
        if taken.base is not self._memory:
            return view(taken, mode)
        key = (taken.shape, mode)
        if key not in self._views:
            if len(self._views) == _MOST_VIEWS_KEPT:
                self._views.clear()
            self._views[key] = view(taken, mode)
        return self._views[key]

    def raster(self, taken: Pixels, reduction: int = 1) -> "Raster":
        """Wrap a taken array as a grey or RGBX raster, which lasts until the next `take`."""
        image = self.view(taken, "L" if taken.shape[2] == 1 else "RGBX")
        self._latest = Raster(image, taken, reduction, self)
        return self._latest

    def overwrote(self, raster: "Raster") -> bool:
        """Tell whether the memory of an earlier raster has been used again."""
        return raster.memory is not None and raster is not self._latest


@dataclass(frozen=True, slots=True)
class Raster:
    """An opaque 8-bit image as it was stored, before any turn."""

    image: Image.Image
    """Its mode is L, RGB or RGBX. Grey stays grey until it is small, which saves most work."""
    memory: Pixels | None = None
    """`image` is a view of this array, if its pixels lie in a `Buffer`."""
    reduction: int = 1
    """One pixel spans this many stored ones, along each side."""
    buffer: Buffer | None = None
    """`memory` was taken from this buffer."""
    low_range: int = 0
    """If it is dark because its 16-bit levels were small, a level that none of them is above."""


def view(memory: Pixels, mode: str) -> Image.Image:
    """Return a Pillow image that shares `memory`, which has 1 or 4 channels."""
    height, width, _ = memory.shape
    image = Image.frombuffer(mode, (width, height), memory.data, "raw", mode, 0, 1)  # type: ignore[arg-type]
    image.readonly = 0
    return image


def rgb_array(raster: Raster, buffer: Buffer | None = None) -> Pixels:
    """Copy a raster into a (height, width, 3) array."""
    image = raster.image
    width, height = image.size
    out = buffer.take(height, width, 3) if buffer else np.empty((height, width, 3), np.uint8)
    if kernels.native and raster.memory is not None:
        kernels.native.to_rgb(raster.memory, out)
        return out
    # Strips keep the temporary copies in the cache, and out of fresh pages.
    rows = max(1, (1 << 17) // width)
    for top in range(0, height, rows):
        strip = image if rows >= height else image.crop((0, top, width, min(top + rows, height)))
        if strip.mode == "L":
            strip = strip.convert("RGB")
        packed = np.frombuffer(strip.tobytes("raw", "RGB"), np.uint8)
        out[top : top + rows] = packed.reshape(-1, width, 3)
    return out


def load_in_place(image: Image.Image, buffer: Buffer) -> Raster | None:
    """Load an upright PNG or TIFF that was just opened, into `buffer` if possible.

    None means that the image was loaded into memory of its own. For a bilevel page, the buffer
    saves fresh memory twice over and a conversion to grey: a third or more of the CPU time.
    """
    channels = _IN_PLACE_CHANNELS.get(image.mode)
    plain = image.format == "TIFF" or (image.format == "PNG" and "bbox" not in image.info)
    large = image.width * image.height >= _FEWEST_IN_PLACE_PIXELS
    if not (channels and plain and large) or "transparency" in image.info:
        load_quietly(image)
        return None
    memory = buffer.take(image.height, image.width, channels)
    memory.fill(0)  # Rows that a decoder skips must not show the page before.
    raster = buffer.raster(memory)
    # Pillow has no public way to decode into given memory, so the result is checked.
    image.im = lent = raster.image.im
    load_quietly(image)
    return raster if image.im is lent else None  # Older releases of Pillow allocate regardless.
