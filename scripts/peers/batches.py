"""The memory of the peers' batches, and their way out of a DataLoader's worker."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info


def blank(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Unfilled memory for a large array. Small ones stay NumPy's, as those pickle quicker."""
    size = math.prod(shape) * dtype.itemsize
    if get_worker_info():
        # As `default_collate` does, which spares the copy into shared memory.
        return torch.empty(0, dtype=dtype).set_(torch.UntypedStorage._new_shared(size), 0, shape)
    # NumPy asks for huge pages and torch does not, which makes filling several times quicker.
    return torch.from_numpy(np.empty(size, np.uint8)).view(dtype).view(shape)


def normalize_into(out: np.ndarray, pixels: np.ndarray) -> None:
    """`(pixels / 255 - 0.5) / 0.5` to the last bit. Give it as much as the cache holds."""
    out[...] = pixels
    out /= 127.5
    out -= 1


def as_tensors(batch: dict[str, Any]) -> dict[str, Any]:
    return {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in batch.items()
    }


class Epochs:
    """A DataLoader whose workers last from epoch to epoch, with `deliver` run on its batches."""

    def __init__(
        self, dataset: Dataset, workers: int, deliver: Callable[[Any], Any], **options: Any
    ) -> None:
        self._deliver = deliver
        self._loader = DataLoader(
            dataset,
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context="fork" if workers else None,
            **options,
        )

    def __iter__(self) -> Iterator[Any]:
        return map(self._deliver, self._loader)
