"""Seeded images for the tests, and what plain Pillow makes of them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps


def noise(width, height, mode="RGB", seed=0):
    """The hardest case for rounding."""
    levels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(levels).convert(mode)


def scene(width, height, mode="RGB", seed=0):
    """Smooth shapes, as in a photograph."""
    return noise(9, 7, seed=seed).resize((width, height), Image.Resampling.BICUBIC).convert(mode)


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png(size, depth, color_type, row, **extra_chunks):
    """A PNG with one row of data, in forms that Pillow does not write."""
    chunks = {
        "IHDR": struct.pack(">IIBB3x", *size, depth, color_type),
        **extra_chunks,
        "IDAT": zlib.compress(b"\0" + row),
        "IEND": b"",
    }
    data = b"\x89PNG\r\n\x1a\n"
    for name, body in chunks.items():
        named = name.encode() + body
        data += len(body).to_bytes(4) + named + zlib.crc32(named).to_bytes(4)
    return data


def exif_with(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def opened(data):
    return Image.open(io.BytesIO(data))


def by_pillow(data, size=None):
    image = ImageOps.exif_transpose(opened(data)).convert("RGB")
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR) if size else image)


def distance(a, b):
    """The largest difference in levels."""
    assert a.shape == b.shape
    return int(np.abs(a.astype(int) - b).max())


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.mean((a.astype(float) - b) ** 2), 1e-9))
