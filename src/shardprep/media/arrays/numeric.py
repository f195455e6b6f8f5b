"""Which arrays are accepted, and the one form in which they are handed on."""

import numpy as np

from shardprep.errors import BadInputError

_REFUSED = {
    "O": "Python objects or items of varying length",
    "S": "strings",
    "U": "strings",
    "c": "complex numbers",
    "V": "records",
    "M": "dates",
    "m": "durations",
}


def check_dtype(dtype: np.dtype) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        held = _REFUSED.get(dtype.kind, f"values of type {dtype.name}")
        raise BadInputError(f"the array holds {held}; only real numbers and bools are read")


def normalized(array: np.ndarray) -> np.ndarray:
    """C-contiguous and in this machine's byte order. A scalar gets shape (1,)."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))
