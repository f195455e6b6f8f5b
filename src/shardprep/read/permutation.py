"""Seeded permutations, and exact arithmetic on positions."""

import math

import numpy as np
from numpy.typing import NDArray

from shardprep.interface.hashing import derive_key, scramble

Positions = NDArray[np.int64]

_ROUNDS = 8
_MOST_SORTED = 4096  # A Feistel network over few values favours some permutations.


def scaled(
    values: Positions, times: int | Positions, over: int | Positions, plus: int | Positions = 0
) -> Positions:
    """`(values * times + plus) // over`, even where the product would overflow."""
    if int(np.abs(values).max(initial=0)) * int(np.max(times, initial=0)) < 2**62:
        return np.asarray((values * times + plus) // over)
    return np.asarray((values.astype(object) * times + plus) // over, np.int64)


def shuffled_range(count: int, key: int) -> Positions:
    """A whole permutation of `range(count)`, for counts that fit in memory."""
    # Distinct values scramble to distinct values, so the sort has no ties to break.
    return np.argsort(scramble(np.arange(count, dtype=np.uint64), key))


def permute(values: Positions, count: int, key: int) -> Positions:
    """Where a permutation of `range(count)` sends `values`, at a cost that ignores `count`."""
    if count <= _MOST_SORTED:
        return shuffled_range(count, key)[values]
    side = np.uint64(math.isqrt(count - 1) + 1)
    keys = [derive_key(key, number) for number in range(_ROUNDS)]
    result = values.astype(np.uint64)
    outside = np.arange(len(result))
    while len(outside):  # The network permutes a whole square; walk until back inside our range.
        result[outside] = _feistel(result[outside], side, keys)
        outside = outside[result[outside] >= count]
    return result.astype(np.int64)


def _feistel(values: NDArray[np.uint64], side: np.uint64, keys: list[int]) -> NDArray[np.uint64]:
    left, right = np.divmod(values, side)
    for key in keys:
        left, right = right, (left + (scramble(right, key) >> np.uint64(1))) % side
    return np.asarray(left * side + right)
