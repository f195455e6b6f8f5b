"""Seeded permutations made of integer arithmetic, so that no library version can change them."""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Positions = NDArray[np.int64]

_ROUNDS = 8
_FEWEST_HALF_BITS = 4  # Narrower Feistel networks favour some permutations.


def derive_key(*parts: int | str) -> int:
    """One 64-bit key from several values, such that seed 1 epoch 0 is not seed 0 epoch 1."""
    return xxh3_64_intdigest(" ".join(map(str, parts)).encode())


def scramble(values: NDArray[np.uint64], key: int) -> NDArray[np.uint64]:
    """SplitMix64's output at these places of the stream that starts at `key`."""
    mixed = values * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def shuffled_range(count: int, key: int) -> Positions:
    """A whole permutation of `range(count)`, for counts that fit in memory."""
    # Distinct values scramble to distinct values, so the sort has no ties to break.
    return np.argsort(scramble(np.arange(count, dtype=np.uint64), key))


def permute(values: Positions, count: int, key: int) -> Positions:
    """Where a permutation of `range(count)` sends `values`, at a cost that ignores `count`."""
    half_bits = max(_FEWEST_HALF_BITS, ((count - 1).bit_length() + 1) // 2)
    keys = [derive_key(key, number) for number in range(_ROUNDS)]
    result = values.astype(np.uint64)
    outside = np.arange(len(result))
    while len(outside):  # The network permutes a larger range; walk until back inside ours.
        result[outside] = _feistel(result[outside], half_bits, keys)
        outside = outside[result[outside] >= count]
    return result.astype(np.int64)


def _feistel(values: NDArray[np.uint64], half_bits: int, keys: list[int]) -> NDArray[np.uint64]:
    bits, mask = np.uint64(half_bits), np.uint64((1 << half_bits) - 1)
    left, right = values >> bits, values & mask
    for key in keys:
        left, right = right, left ^ (scramble(right, key) & mask)
    return np.asarray((left << bits) | right)
