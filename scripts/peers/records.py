"""A sample as the general peers store it: one run of bytes, which needs no decoder.

It starts with the sample's number, by which a shuffle is judged, and three sizes.
"""

import struct
from collections.abc import Sequence

import numpy as np

Record = bytes | memoryview
HEADER = struct.Struct("<I3H")


def pack(sizes: Sequence[int], *parts: bytes | np.ndarray, number: int = 0) -> bytes:
    """Arrays must be contiguous."""
    record = b"".join([HEADER.pack(number, *sizes, *[0] * (3 - len(sizes))), *parts])
    # An odd length would misalign the next record's 16-bit values, which slows NumPy.
    return record + b"\0" if len(record) % 2 else record


def sizes_in(record: Record) -> tuple[int, int, int]:
    return HEADER.unpack_from(record)[1:]


def numbers_in(records: Sequence[Record]) -> np.ndarray:
    return np.array([HEADER.unpack_from(record)[0] for record in records])
