"""Runs of different lengths, laid end to end in one array."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardprep import kernels

Value = TypeVar("Value", bound=np.number[Any])
Ids = NDArray[np.unsignedinteger[Any]]
Counts = NDArray[np.int64]


def gather_ragged(values: NDArray[Value], starts: ArrayLike, lengths: ArrayLike) -> NDArray[Value]:
    """The pieces `values[start : start + length]` end to end. Each must lie inside `values`."""
    starts = np.ascontiguousarray(starts, np.int64)
    lengths = np.ascontiguousarray(lengths, np.int64)
    if values.ndim != 1 or starts.ndim != 1 or starts.shape != lengths.shape:
        raise ValueError("expected flat values, and as many starts as lengths")
    if kernels.native:
        out = np.empty(max(lengths.sum(), 0), values.dtype)
        flat = np.ascontiguousarray(values)
        kernels.native.gather_ragged(flat, values.itemsize, starts, lengths, out)
        return out
    if ((starts < 0) | (lengths < 0) | (starts > len(values) - lengths)).any():
        raise ValueError("a piece lies outside the values")
    shifts = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return values.take(shifts + np.arange(len(shifts)))
