"""Panels for a recipe that gives none, guessed from shapes and types."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.format.members import FIELDS
from shardprep.interface import EPOCH_KEY
from shardprep.interface.preview import HeatMap, Numbers, Panel, Picture, StoredSample, Text

_CHANNELS = (1, 3, 4)
_LEAST_SIDE = 8


def preview(sample: StoredSample) -> Iterator[Panel]:
    fields = dict(sample.members[FIELDS])
    in_block = fields.pop("id", None) is None
    for name, array in sample.members.items():
        if name in (FIELDS, EPOCH_KEY):
            continue
        if in_block and array.shape[:1] == (sample.slots,):
            yield from _array(name, np.asarray(array[sample.slot]))
        elif sample.slots > 1:
            yield Numbers(f"{name}, of all {sample.slots:,} samples in its block", array)
        else:
            yield from _array(name, array)
    fields = {name: value for name, value in fields.items() if name not in ("ids", "rows")}
    if list(fields) == ["values"] and isinstance(fields["values"], dict):  # As a FileRecipe has.
        fields = fields["values"]
    yield from (Text(name, value) for name, value in fields.items())


def _array(name: str, array: NDArray[Any]) -> Iterator[Panel]:
    if (pixels := _as_pixels(array)) is not None:
        yield Picture(name, pixels)
    elif array.ndim == 2 and min(array.shape) >= _LEAST_SIDE and array.dtype.kind != "c":
        yield HeatMap(name, array)
    yield Numbers(name, array)


def _as_pixels(array: NDArray[Any]) -> NDArray[Any] | None:
    if array.dtype != np.uint8 or array.ndim not in (2, 3):
        return None
    pixels = np.atleast_3d(array)
    if pixels.shape[2] not in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.shape[2] not in _CHANNELS or min(pixels.shape[:2]) < _LEAST_SIDE:
        return None
    return np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))
