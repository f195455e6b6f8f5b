"""Patches cut in every epoch from float frames that stay in memory, with Pillow and torch."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from scripts.corpora.frames import FOLDERS

Stacks = dict[str, torch.Tensor]

PATCH = 32
JITTER = PATCH // 4
THRESHOLD = 0.1


def load_frames(root: Path) -> Stacks:
    """For each folder, (frames, 3, height, width) from 0 to 1."""
    names = sorted(path.name for path in (root / "target").iterdir())
    # Stacking bytes and converting once spares a copy of the floats.
    stacks = {
        folder: torch.stack([load_planes(root / folder / name) for name in names])
        for folder in FOLDERS
    }
    return {folder: stack.contiguous().float().div_(255) for folder, stack in stacks.items()}


def cut_and_filter(frames: Stacks, jitter: int = JITTER) -> Stacks:
    """All frames share one grid, so that one slice cuts a patch from each."""
    tops, lefts = (grid_starts(length, jitter) for length in frames["input"].shape[2:])
    windows = [
        (..., slice(top, top + PATCH), slice(left, left + PATCH)) for top in tops for left in lefts
    ]
    patches = {
        folder: torch.cat([stack[window] for window in windows]) for folder, stack in frames.items()
    }
    kept = torch.where(patches["mask"].mean((1, 2, 3)) > THRESHOLD)[0]
    return _select(patches, kept)


def online_batches(frames: Stacks, batch_size: int) -> Iterator[Stacks]:
    """One epoch. Its batches are views of the shuffled patches."""
    patches = cut_and_filter(frames)
    count = len(patches["input"])
    shuffled = _select(patches, torch.randperm(count))
    for start in range(0, count, batch_size):
        yield {folder: stack[start : start + batch_size] for folder, stack in shuffled.items()}


def load_planes(path: Path) -> torch.Tensor:
    with Image.open(path) as image:
        # Converting an image that is RGB already would copy it.
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        return torch.from_numpy(np.array(rgb)).permute(2, 0, 1)


def grid_starts(length: int, jitter: int) -> list[int]:
    count = (length - 2 * jitter) // PATCH
    shifts = torch.randint(2 * jitter, (count,)) if jitter else 0
    return (PATCH * torch.arange(count) + shifts).tolist()


def _select(patches: Stacks, rows: torch.Tensor) -> Stacks:
    # Faster than indexing with a tensor.
    return {folder: stack.index_select(0, rows) for folder, stack in patches.items()}
