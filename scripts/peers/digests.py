"""What an epoch holds, whatever its order: each sample's keys, types, shapes and values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xxhash


def unpadded(
    padded: torch.Tensor, lengths: torch.Tensor, filler: float, width: int | None = None
) -> list[np.ndarray]:
    """Each row without its padding, which must be `filler` up to `width` or the longest row."""
    array, stops = padded.numpy(), lengths.long().numpy()
    if array.shape[1] != (width or stops.max()):
        raise ValueError(f"a batch of shape {array.shape} has the wrong width")
    if (array[np.arange(array.shape[1]) >= stops[:, None]] != filler).any():
        raise ValueError(f"a batch of shape {array.shape} is not padded with {filler}")
    return [row[:stop] for row, stop in zip(array, stops.tolist(), strict=True)]


def epoch_digest(batches: Iterable[Mapping[str, Sequence[Any]]]) -> tuple[int, int]:
    """The count of samples and the sum of their hashes, from batches without padding."""
    count = total = 0
    for batch in batches:
        names = sorted(batch)
        columns = [batch[name] for name in names]
        columns = [each.numpy() if isinstance(each, torch.Tensor) else each for each in columns]
        heading = " ".join(names).encode()
        for sample in zip(*columns, strict=True):
            digest = xxhash.xxh3_128(heading)
            for value in map(np.ascontiguousarray, sample):
                digest.update(f"{value.dtype.str}{value.shape}".encode())
                digest.update(value)
            count, total = count + 1, total + digest.intdigest()
    return count, total
