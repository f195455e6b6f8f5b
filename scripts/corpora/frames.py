"""Aligned PNG frames: a photograph, a painting of it, and the mask of a figure.

They imitate a real matting example, whose input takes 1.6 bytes a pixel, its target 1.05 and its
grey mask 0.15. Real masks keep from a quarter to over two fifths of the patches, and these a third.
"""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from scripts.corpora.photos import draw_photo

FOLDERS = ("input", "target", "mask")
DISTINCT_FRAMES = 4
_GRAIN = 1.5
_FIGURE_RADIUS = 0.285


def draw_frame(rng: np.random.Generator, size: tuple[int, int]) -> dict[str, Image.Image]:
    # The photo's own grain varies too widely for a few frames to have a steady size.
    scene = draw_photo(rng, size).filter(ImageFilter.GaussianBlur(1.1))
    grain = _GRAIN * rng.standard_normal((scene.height, scene.width, 3), np.float32)
    photo = Image.fromarray(np.clip(np.asarray(scene) + grain, 0, 255).astype(np.uint8))
    painting = ImageOps.colorize(scene.convert("L"), "navy", "lightyellow", mid="tomato")
    return dict(zip(FOLDERS, (photo, painting, _draw_mask(rng, size)), strict=True))


def write_frames(root: Path, count: int, size: tuple[int, int], seed: int = 0) -> None:
    """Write `count` distinct frames, which are the same on every run."""
    rng = np.random.default_rng(seed)
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)
    for number in range(count):
        for folder, image in draw_frame(rng, size).items():
            image.save(root / folder / _name(number))


def repeat_frames(originals: Path, root: Path, count: int) -> Path:
    """Copy frames until there are `count`. Links would share pages and flatter every reader."""
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True)
        paths = sorted((originals / folder).iterdir())
        for number in range(count):
            shutil.copyfile(paths[number % len(paths)], root / folder / _name(number))
    return root


def _name(number: int) -> str:
    return f"{number:06d}.png"


def _draw_mask(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Draw one lobed figure with a ragged, soft edge."""
    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    lobes = sum(0.08 * np.sin(count * angles + rng.uniform(0, 2 * np.pi)) for count in (2, 3, 5))
    radii = _FIGURE_RADIUS * (1 + lobes + 0.03 * rng.standard_normal(len(angles)))
    outline = rng.uniform(0.45, 0.55, 2) + (radii * [np.cos(angles), np.sin(angles)]).T
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).polygon((outline * size).ravel().tolist(), 255)
    return mask.filter(ImageFilter.GaussianBlur(3))
