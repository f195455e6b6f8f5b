"""How a field's value is stored, and comes back.

int16 always means floats times 32768, as in 16-bit audio; whole numbers use the other types.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.errors import BadInputError, OptionError

Array = NDArray[Any]

MOST_AXES = 6
FULL_SCALE = np.float32(32768)

_GLANCE = 64


def narrowed(array: Array) -> Array:
    """The same values in the smallest type that holds them exactly."""
    if array.dtype.kind not in "biuf" or array.ndim > MOST_AXES:
        raise BadInputError(f"an array of {array.dtype} with {array.ndim} axes cannot be stored")
    if array.dtype.kind != "f":
        low, high = (int(array.min()), int(array.max())) if array.size else (0, 0)
        for dtype in (np.uint8, np.uint16, np.int32, np.int64):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return array.astype(dtype)
        raise BadInputError(f"the number {high} does not fit an int64")
    with np.errstate(all="ignore"):
        # A glance at the start rules out most arrays before a whole pass is spent on them.
        for part in (array.ravel()[:_GLANCE], array):
            scaled = (part * FULL_SCALE).astype(np.int16)
            if not np.array_equal(scaled / FULL_SCALE, part):
                break
        else:
            return scaled
        single = array.astype(np.float32) if array.itemsize > 4 else array
    return single if np.array_equal(single, array, equal_nan=True) else array.astype(np.float64)


def holds_floats(stored: np.dtype[Any]) -> bool:
    return stored.kind == "f" or stored == np.int16


def widen(stored: Array, out: Array) -> None:
    if stored.dtype == np.int16:
        np.divide(stored, FULL_SCALE, out, casting="unsafe")
    else:
        check_fit(stored, out.dtype)
        np.copyto(out, stored, casting="unsafe")


def restored(kind: str, stored: Any, float_dtype: Any, int_dtype: Any) -> Any:
    if kind == "text":
        return stored
    if kind == "turns":
        return dense_turns(stored, float_dtype)
    out = np.empty(stored.shape, float_dtype if holds_floats(stored.dtype) else int_dtype)
    widen(stored, out)
    return out


def pack_turns(length: int, speakers: int, spans: Array) -> Array:
    """A row of (length, speakers, 0), then one of (start, stop, speaker) for each turn."""
    return np.concatenate([[[length, speakers, 0]], spans.reshape(-1, 3)]).astype(np.int64)


def dense_turns(packed: Array, dtype: Any) -> Array:
    dense = np.zeros(packed[0, :2], dtype)
    mark_turns(packed, dense)
    return dense


def mark_turns(packed: Array, dense: Array) -> None:
    for start, stop, speaker in packed[1:].tolist():
        dense[start:stop, speaker] = 1


def turns_in(dense: Array) -> Array | None:
    """The packed turns of a (samples, speakers) array of floats; None unless all are 0 or 1."""
    if dense.ndim != 2 or dense.dtype.kind != "f" or not ((dense == 0) | (dense == 1)).all():
        return None
    speakers, edges = np.nonzero(np.diff(dense.T != 0, prepend=False, append=False))
    return pack_turns(
        len(dense), dense.shape[1], np.stack([edges[::2], edges[1::2], speakers[::2]], 1)
    )


def as_value(name: str, value: Any) -> Array | str:
    """What a user's function returned for a field: a string, or numbers with at least one axis."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple) and not value:
        return np.zeros(0, np.int64)  # As floats, it would turn a batch of ids into floats.
    with suppress(ValueError):
        array = np.atleast_1d(np.asarray(value))
        if array.dtype.kind in "biuf":
            return array
    raise OptionError(f"{name} must be a string or an array of numbers, not {value!r:.60}.")


def check_fit(array: Array, dtype: np.dtype[Any]) -> None:
    if dtype.kind == "i" and array.size and not np.can_cast(array.dtype, dtype):
        for number in (int(array.min()), int(array.max())):
            if not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
                raise OptionError(f"the number {number} does not fit int_dtype={dtype}.")
