"""Where one shard ends and the next begins."""

import math
from collections.abc import Iterable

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


def cut_shards(
    weights: Iterable[NDArray[np.int64]], total: int, shard_size: int | None
) -> NDArray[np.int64]:
    """The first input of each shard, and then the count of inputs. Shards weigh about alike.

    `weights` come in pieces, and add up to `total`.
    """
    count = min(total, -(-total // (shard_size or default_shard_size(total))))
    each = -(-total // count) if count else 1
    firsts, inputs, weight, last_shard = [], 0, 0, -1
    for piece in weights:
        shards = (weight + np.cumsum(piece) - piece) // each
        firsts.append(inputs + np.flatnonzero(np.diff(shards, prepend=last_shard)))
        inputs, weight, last_shard = inputs + len(piece), weight + int(piece.sum()), shards.item(-1)
    return np.concatenate([*firsts, [inputs]])
