"""The fast way from local shards to a batch: one call into C, which needs no GIL."""

import ctypes
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardprep import kernels
from shardprep.interface import Conversion

_KINDS = {"pixels": 1, "planes": 2, "audio": 3}


def _find_checksum() -> int | None:
    """The address of the function behind `xxh3_64_intdigest`, if this build of xxhash shows it."""
    try:
        library = ctypes.CDLL(xxhash._xxhash.__file__)  # type: ignore[attr-defined]
        function = getattr(library, "XXH3_64bits_dispatch", None) or library.XXH3_64bits
    except (AttributeError, OSError):
        return None
    function.restype, function.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    trial = bytes(range(256)) * 9
    agrees = function(trial, len(trial)) == xxhash.xxh3_64_intdigest(trial)
    return ctypes.cast(function, ctypes.c_void_p).value if agrees else None


_CHECKSUM = _find_checksum()


def is_available() -> bool:
    return bool(kernels.native and _CHECKSUM)


def read_members(
    descriptors: NDArray[Any],
    spans: NDArray[np.uint64],
    bounds: NDArray[Any],
    batch: memoryview,
    scratch: NDArray[np.uint8],
    conversion: Conversion | None,
) -> bool:
    """Whether every member was read and sound. Member i goes to `bounds[i]` to `bounds[i + 1]`."""
    assert kernels.native
    table = np.empty((len(spans), 6), np.uint64)
    table[:, 0], table[:, 1:4] = descriptors, spans[:, :3]
    table[:, 4], table[:, 5] = bounds[:-1], bounds[1:]
    how = (_KINDS[conversion.kind], *conversion[1:]) if conversion else (0, b"", 0)
    return bool(kernels.native.read_members(_CHECKSUM, table, batch, scratch, *how))
