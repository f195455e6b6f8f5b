"""NaFlex batches straight from JPEG files, with Pillow and torch."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

from shardprep.recipes.naflex import Grid, aspect_grid

PATCH = 16
BUDGET = 256
_MEAN = torch.full((3, 1, 1), 0.5)
_STD = torch.full((3, 1, 1), 0.5)


def online_batches(paths: Sequence[Path], batch_size: int) -> Iterator[dict[str, torch.Tensor]]:
    for start in range(0, len(paths), batch_size):
        patches, grids = zip(*map(_load, paths[start : start + batch_size]), strict=True)
        padded = pad_sequence(list(patches), batch_first=True)
        shapes = torch.tensor(grids)
        mask = torch.arange(padded.shape[1]) < shapes.prod(1, keepdim=True)
        yield {"patches": padded, "attention_mask": mask.float(), "spatial_shapes": shapes}


def _load(path: Path) -> tuple[torch.Tensor, Grid]:
    with Image.open(path) as image:
        rows, columns = aspect_grid(image.height, image.width, BUDGET)
        # Converting an image that is RGB already would copy it.
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        resized = rgb.resize((columns * PATCH, rows * PATCH), Image.Resampling.BILINEAR)
    planes = torch.from_numpy(np.array(resized)).permute(2, 0, 1).contiguous()
    values = planes.float().div_(255).sub_(_MEAN).div_(_STD)
    tiles = values.unfold(1, PATCH, PATCH).unfold(2, PATCH, PATCH)
    return tiles.movedim(0, -1).reshape(rows * columns, -1), (rows, columns)
