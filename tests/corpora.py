"""Small corpora that tests make for themselves."""

import numpy as np
from PIL import Image

SIZES = [(64, 48), (48, 64), (50, 50), (120, 30), (33, 71), (90, 60)]


def picture(number, size=None):
    """Smooth colours with some noise, different for every number."""
    generator = np.random.default_rng(number)
    width, height = size or SIZES[number % len(SIZES)]
    coarse = Image.fromarray(generator.integers(0, 256, (4, 4, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), np.int16)
    noisy = smooth + generator.integers(-12, 13, smooth.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def write_photos(folder, count, size=None):
    """JPEGs in three subfolders. Returns their relative paths, sorted."""
    names = sorted(f"class-{number % 3}/{number:04d}.jpg" for number in range(count))
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        picture(number, size).save(folder / name, quality=90)
    return names


def write_files(root, files):
    """Write text or bytes under each relative path."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root
