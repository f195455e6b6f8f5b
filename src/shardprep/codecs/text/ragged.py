"""Runs of different lengths, laid end to end in one array."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardprep import kernels

Value = TypeVar("Value", bound=np.number[Any])
Ids = NDArray[np.unsignedinteger[Any]]
Counts = NDArray[np.int64]


class Texts(NamedTuple):
    """Byte strings without an object for each."""

    data: NDArray[np.uint8]
    ends: Counts

    @staticmethod
    def pack(texts: Sequence[bytes]) -> "Texts":
        ends = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()
        return Texts(np.frombuffer(b"".join(texts), np.uint8), ends)

    def unpack(self) -> list[bytes]:
        data = self.data.tobytes()
        return [data[start:end] for start, end in pairwise([0, *self.ends.tolist()])]

    def select(self, chosen: NDArray[np.bool_]) -> "Texts":
        sizes = np.diff(self.ends, prepend=0)[chosen]
        return Texts(gather_ragged(self.data, self.ends[chosen] - sizes, sizes), sizes.cumsum())


# Texts to all their ids end to end, and how many each has.
Tokenize = Callable[[Texts], tuple[Ids, Counts]]


def gather_ragged(values: NDArray[Value], starts: ArrayLike, lengths: ArrayLike) -> NDArray[Value]:
    """Join the pieces `values[start : start + length]`. Each must lie inside `values`."""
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
    pieces: NDArray[Value] = values.take(shifts + np.arange(len(shifts)))
    return pieces
