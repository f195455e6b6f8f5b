"""Folders of aligned frames, and patches cut from them one at a time."""

import numpy as np
import torch
from PIL import Image

import shardprep
from tests.commands import rejections
from tests.corpora import picture


def write_frames(root, sizes, folders=("input", "target", "mask")):
    """Each mask is white in a corner that is half as wide and high as the frame."""
    for shift, folder in enumerate(folders):
        (root / folder).mkdir(parents=True)
        for number, (width, height) in enumerate(sizes):
            image = picture(10 * number + shift, (width, height))
            if folder == "mask":
                image = Image.new("L", (width, height))
                image.paste(255, (0, 0, width // 2, height // 2))
            image.save(root / folder / f"{number}.png")
    return root


def run(root, name="out", **options):
    """The dataset, and its rejections by source."""
    out = root.parent / name
    recipe = shardprep.Patches(**{"patch_size": 8, "jitter": 2, **options})
    shardprep.prepare(recipe, root, out, workers=1)
    rejected = rejections(out)
    return shardprep.open(out), {each["source"]: each["reason"] for each in rejected}


def crop(path, position, side=8, padding=0):
    top, left = position
    box = (left - padding, top - padding, left + side + padding, top + side + padding)
    pixels = np.array(Image.open(path).convert("RGB").crop(box))
    return torch.from_numpy(pixels).permute(2, 0, 1).contiguous() / 255
