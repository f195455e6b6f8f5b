"""Read NumPy's format, checking the header before anything is allocated."""

import io
import math
import warnings

import numpy as np
from numpy.lib import format as npy_format

from shardprep.errors import BadInputError
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.arrays.numeric import check_dtype, normalized
from shardprep.media.audio.span import FileSpan, Span

_MAX_HEADER_BYTES = 10_240


def read_npy(path: str, limits: Limits = USUAL) -> np.ndarray:
    """An array of real numbers or bools. A scalar gets shape (1,)."""
    with FileSpan(path) as span:
        return decode_npy(span, limits)


def decode_npy(span: Span, limits: Limits = USUAL) -> np.ndarray:
    head = span.read(0, _MAX_HEADER_BYTES)
    if head.startswith(b"PK"):
        raise BadInputError("it is an npz or other zip archive, not one npy array")
    if not head.startswith(npy_format.MAGIC_PREFIX):
        raise BadInputError("it is not an npy array" if head else "the file is empty")
    header = io.BytesIO(head)
    shape, fortran_order, dtype = _parse_header(header)
    check_dtype(dtype)
    declared, held = math.prod(shape) * dtype.itemsize, span.size - header.tell()
    if declared > held:
        raise BadInputError(
            f"the array is cut short: its header declares {declared} bytes, but it holds {held}"
        )
    limits.check_shape(shape)
    try:
        array = span.array(header.tell(), shape[::-1] if fortran_order else shape, dtype)
    except (TypeError, ValueError):
        raise BadInputError("the npy header declares an impossible shape") from None
    return normalized(array.T if fortran_order else array)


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
