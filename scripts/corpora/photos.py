"""JPEGs that cost what photographs cost to store and decode.

Decoding time follows the coded size and the chroma sampling. These imitate the 640x480 files of
COCO: no subsampling, quality 90 or 96, and about 180 kB on average with a wide spread.
"""

import io
import itertools
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

PHOTO_SIZE = (640, 480)
_QUALITIES = (90, 96)
_GRAIN = (1.5, 19.0)
_LINKS_TO_A_FILE = 1000


def draw_photo(rng: np.random.Generator, size: tuple[int, int] = PHOTO_SIZE) -> Image.Image:
    """Draw detail at every scale, sharp edges, and regions both smooth and textured."""
    width, height = size
    light = 120 + 22 * _clouds(rng, size, finest=4) + 45 * (_clouds(rng, size, finest=32) > 0.5)
    texture = np.clip(0.7 + 0.5 * _clouds(rng, size, finest=64), 0.1, 2)
    grain = rng.uniform(*_GRAIN) * texture * rng.standard_normal((height, width), np.float32)
    # Colour varies far less than brightness does.
    blue, red = (128 + 6 * _clouds(rng, size, finest=2) for _ in range(2))
    planes = [np.clip(plane, 0, 255).astype(np.uint8) for plane in (light + grain, blue, red)]
    return Image.merge("YCbCr", [Image.fromarray(plane) for plane in planes]).convert("RGB")


def synthesize_jpeg(seed: int) -> bytes:
    file = io.BytesIO()
    photo = draw_photo(np.random.default_rng(seed))
    photo.save(file, "JPEG", quality=_QUALITIES[seed % len(_QUALITIES)], subsampling="4:4:4")
    return file.getvalue()


def write_photos(folder: Path, count: int) -> list[Path]:
    """Write `count` distinct photos, which are the same on every run."""
    folder.mkdir(parents=True)
    paths = [folder / f"{seed:06d}.jpg" for seed in range(count)]
    for seed, path in enumerate(paths):
        path.write_bytes(synthesize_jpeg(seed))
    return paths


def repeat_photos(originals: Sequence[Path], folder: Path, count: int) -> list[Path]:
    """Copy photos until there are `count`. Links would share pages and flatter every reader."""
    folder.mkdir(parents=True)
    paths = [folder / f"{number:06d}.jpg" for number in range(count)]
    for original, path in zip(itertools.cycle(originals), paths):
        shutil.copyfile(original, path)
    return paths


def add_tiny_images(folder: Path, numbers: range) -> None:
    """Add PNGs of 4x4 to `images` in the folder, and their rows to its `rows.jsonl`.

    They are for scanning, so they all lie in one folder, which is the hardest case. Most are hard
    links, and take little room.
    """
    (folder / "images").mkdir(parents=True, exist_ok=True)
    original = None
    with open(folder / "rows.jsonl", "a") as rows:
        for number in numbers:
            name = f"images/{number:09d}.png"
            if original and number % _LINKS_TO_A_FILE:
                os.link(original, f"{folder}/{name}")
            else:
                Image.new("RGB", (4, 4), number).save(original := f"{folder}/{name}")
            row = {"image_path": name, "caption": f"picture number {number}"}
            print(json.dumps(row), file=rows)


def _clouds(rng: np.random.Generator, size: tuple[int, int], finest: int) -> NDArray[np.float32]:
    """Draw noise whose strength grows with its scale, as in natural scenes."""
    width, height = size
    field = np.zeros((2, 2), np.float32)
    cell = 256
    while cell >= finest:
        columns, rows = width // cell + 2, height // cell + 2
        noise = rng.standard_normal((rows, columns), np.float32)
        field = _stretched(field, (columns, rows)) + (cell / 256) ** 0.2 * noise
        cell //= 2
    return _stretched(field, size)


def _stretched(field: NDArray[np.float32], size: tuple[int, int]) -> NDArray[np.float32]:
    return np.asarray(Image.fromarray(field).resize(size, Image.Resampling.BILINEAR))
