"""How arrays and JSON become tar members, and come back."""

import functools
import io
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardprep.format import compression
from shardprep.format.tar import LARGEST_MEMBER
from shardprep.format.values import number_type

FIELDS = "json"
_ARRAY_SUFFIX = ".npy"
ARRAY_NAME = re.compile(r"[a-z0-9][a-z0-9_]{0,63}")
_NPY_HEADER = re.compile(
    rb"\x93NUMPY\x01\0..\{'descr': '(.{3,4})', 'fortran_order': False, "
    rb"'shape': \(([0-9, ]*)\), \} *\n",
    re.DOTALL,
)


def array_member(name: str) -> str:
    """The member name of an array. WebDataset readers lower-case names and split them at dots."""
    if name == FIELDS or not ARRAY_NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot name an array: use a-z, 0-9 and _, but not {FIELDS!r}")
    return name + _ARRAY_SUFFIX


def storable(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "biufc":
        raise ValueError(f"an array of {array.dtype} cannot be stored: only numbers can")
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def bytes_of(array: NDArray[Any]) -> memoryview:
    """The memory of a contiguous array, flat."""
    if array.dtype.hasobject:
        raise ValueError("the memory of objects holds pointers")
    return array.data.cast("B") if array.size else memoryview(bytearray())


@functools.lru_cache(maxsize=1024)
def npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    described = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, described)
    return header.getvalue()


def pack_fields(fields: Mapping[str, Any]) -> bytes:
    # ASCII escapes carry even the lone surrogates of a file name that is not UTF-8.
    return json.dumps(fields, separators=(",", ":")).encode("ascii")


def decode_members(record: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays and fields of a record as a WebDataset reader gives it, decoded or not."""
    members = {}
    for name, value in record.items():
        if name.endswith(compression.SUFFIX):
            name, value = name.removesuffix(compression.SUFFIX), compression.decompress(value)
        raw = isinstance(value, bytes)
        if name == FIELDS:
            members[name] = json.loads(value) if raw else value
        elif name.endswith(_ARRAY_SUFFIX):
            array = _decode_array(value) if raw else value
            members[name.removesuffix(_ARRAY_SUFFIX)] = array
    return members


def _decode_array(data: bytes) -> NDArray[Any]:
    """`np.load` would first allocate what the header claims."""
    found = _NPY_HEADER.match(data)
    if not found:
        raise ValueError("a member does not begin as an array does")
    dtype, shape = number_type(found[1].decode()), tuple(map(int, re.findall(rb"\d+", found[2])))
    if math.prod(filter(None, shape)) > LARGEST_MEMBER:
        raise ValueError("a member has an impossible shape")
    return np.frombuffer(data, dtype, offset=found.end()).reshape(shape).copy()
