"""The `path:offset[rows,columns]` notation of scp tables."""

import re
from typing import NamedTuple

import numpy as np

from shardprep.errors import BadInputError

_RANGES = re.compile(r"\[([-0-9:, ]*)\]\Z")
_OFFSET = re.compile(r":([0-9]{1,30})\Z")
_RANGE = re.compile(r"([0-9]{1,18})(?::([0-9]{1,18})(?::([1-9][0-9]{0,17}))?)?")


class ArkEntry(NamedTuple):
    path: str
    offset: int | None
    ranges: str | None  # Without the brackets.


def parse_ark_entry(text: str) -> ArkEntry:
    """Split an entry. Whatever is not an offset or a range is part of the path."""
    path, offset, ranges = text.strip(), None, None
    if path.endswith("]") and (found := _RANGES.search(path)):
        path, ranges = path[: found.start()], found[1]
    if found := _OFFSET.search(path):
        path, offset = path[: found.start()], int(found[1])
    return ArkEntry(path, offset, ranges)


def apply_ranges(array: np.ndarray, ranges: str) -> np.ndarray:
    """Rows, then columns. Both ends are included, and an end beyond the array is clipped."""
    parts = ranges.replace(" ", "").split(",")
    if len(parts) > array.ndim:
        raise BadInputError(f"the range [{ranges}] has more axes than the shape {array.shape}")
    slices = []
    for part, length in zip(parts, array.shape, strict=False):
        if part in ("", ":"):
            slices.append(slice(None))
            continue
        found = _RANGE.fullmatch(part)
        if not found:
            raise BadInputError(f"the range [{ranges}] is not of the form [first:last,first:last]")
        first, last = int(found[1]), int(found[2] or found[1])
        if last < first or first >= length:
            raise BadInputError(f"the range [{ranges}] selects nothing of the shape {array.shape}")
        slices.append(slice(first, last + 1, int(found[3] or 1)))
    return array[tuple(slices)].copy()
