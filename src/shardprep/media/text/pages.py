"""Arrays that take memory only where they are written, and give all of it back when dropped.

Growing and emptying the caches on the heap left holes nearly as large as the caches themselves.
"""

import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_LEAST_BYTES = 64 << 20  # Address space is free, and this much is seldom outgrown.


def zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    pages = mmap.mmap(-1, count * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype)


def with_room(array: NDArray[Any], used: int, more: int) -> NDArray[Any]:
    """The array, or a longer one that starts with the same `used` values."""
    if used + more <= len(array):
        return array
    longer = zeros(max(4 * (used + more), _LEAST_BYTES // array.itemsize), array.dtype)
    longer[:used] = array[:used]
    return longer
