"""Where one shard ends and the next begins."""

import math

import numpy as np
from numpy.typing import NDArray

LARGEST_DEFAULT_SHARD = 256_000_000
_SMALLEST_DEFAULT_SHARD = 256_000


def default_shard_size(total: int) -> int:
    """A size that gives a small corpus enough shards for every core, whatever `--workers` is.

    Size and count both grow with the root of the corpus: 1 GB makes 63 shards of 16 MB.
    """
    balanced = math.isqrt(total * _SMALLEST_DEFAULT_SHARD)
    return min(LARGEST_DEFAULT_SHARD, max(_SMALLEST_DEFAULT_SHARD, balanced))


def cut_shards(weights: NDArray[np.int64], shard_size: int | None) -> NDArray[np.int64]:
    """The first input of each shard, and then the count of inputs. Shards weigh about alike."""
    starts = np.cumsum(weights) - weights
    total = int(weights.sum())
    count = min(total, -(-total // (shard_size or default_shard_size(total))))
    shards = starts // -(-total // count) if count else starts
    return np.concatenate([[0], np.flatnonzero(np.diff(shards)) + 1, [len(weights)]])
