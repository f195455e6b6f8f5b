"""Read NumPy's format, checking the header before anything is allocated.

It also says which arrays are accepted from any format, and the one form in which they go on.
"""

import io
import math
import warnings

import numpy as np
from numpy.lib import format as npy_format

from shardprep.codecs.views import ByteView
from shardprep.errors import BadInputError
from shardprep.interface.limits import USUAL, Limits

_MAX_HEADER_BYTES = 10_240
_REFUSED = {
    "O": "Python objects or items of varying length",
    "S": "strings",
    "U": "strings",
    "c": "complex numbers",
    "V": "records",
    "M": "dates",
    "m": "durations",
}


def decode_npy(view: ByteView, limits: Limits = USUAL) -> np.ndarray:
    """Return an array of real numbers or bools. A scalar gets shape (1,)."""
    head = view.read(0, _MAX_HEADER_BYTES)
    if head.startswith(b"PK"):
        raise BadInputError("it is an npz or other zip archive, not one npy array")
    if not head.startswith(npy_format.MAGIC_PREFIX):
        raise BadInputError("it is not an npy array" if head else "the file is empty")
    header = io.BytesIO(head)
    shape, fortran_order, dtype = _parse_header(header)
    check_dtype(dtype)
    declared, held = math.prod(shape) * dtype.itemsize, view.size - header.tell()
    if declared > held:
        raise BadInputError(
            f"the array is cut short: its header declares {declared} bytes, but it holds {held}"
        )
    limits.check_shape(shape)
    try:
        array = view.array(header.tell(), shape[::-1] if fortran_order else shape, dtype)
    except (TypeError, ValueError):
        raise BadInputError("the npy header declares an impossible shape") from None
    return normalized(array.T if fortran_order else array)


def check_dtype(dtype: np.dtype) -> None:
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        held = _REFUSED.get(dtype.kind, f"values of type {dtype.name}")
        raise BadInputError(f"the array holds {held}; only real numbers and bools are read")


def normalized(array: np.ndarray) -> np.ndarray:
    """Make an array C-contiguous, in this machine's byte order. A scalar gets shape (1,)."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def _parse_header(header: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Files from Python 2 draw a remark.
            major, _ = npy_format.read_magic(header)
            # Version 3 differs from 2 only in the names of fields, which are refused anyway.
            first, later = npy_format.read_array_header_1_0, npy_format.read_array_header_2_0
            shape, fortran_order, dtype = first(header) if major == 1 else later(header)
    except Exception:  # The header is Python source, so its parser fails in many ways.
        raise BadInputError("the npy header is damaged") from None
    if min(shape, default=0) < 0:
        raise BadInputError("the npy header declares an impossible shape")
    return shape, fortran_order, dtype
