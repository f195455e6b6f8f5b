"""The fast way from local shards to a batch: one call into C, which needs no GIL."""

import ctypes
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardprep import kernels
from shardprep.interface import Conversion

_KINDS = {"pixels": 1, "planes": 2, "audio": 3}
_HASHING_FUNCTIONS = ("createState", "64bits_reset", "64bits_update", "64bits_digest", "freeState")


def _find_hashing() -> NDArray[np.uintp] | None:
    """The addresses of the functions behind `xxh3_64`, if this build of xxhash shows them."""
    try:
        library = ctypes.CDLL(xxhash._xxhash.__file__)  # type: ignore[attr-defined]
        functions = [
            getattr(library, f"XXH3_{name}_dispatch", None) or getattr(library, f"XXH3_{name}")
            for name in _HASHING_FUNCTIONS
        ]
    except (AttributeError, OSError):
        return None
    return np.array([ctypes.cast(each, ctypes.c_void_p).value for each in functions], np.uintp)


_HASHING = _find_hashing()


def is_available() -> bool:
    return kernels.native is not None and _HASHING is not None


def read_members(
    descriptors: NDArray[Any],
    spans: NDArray[np.uint64],
    bounds: NDArray[Any],
    batch: memoryview,
    conversion: Conversion | None,
) -> bool:
    """Whether every member was read and sound. Member i goes to `bounds[i]` to `bounds[i + 1]`."""
    assert kernels.native
    table = np.empty((len(spans), 6), np.uint64)
    table[:, 0], table[:, 1:4] = descriptors, spans[:, :3]
    table[:, 4], table[:, 5] = bounds[:-1], bounds[1:]
    how = (_KINDS[conversion.kind], *conversion[1:]) if conversion else (0, b"", 0)
    return bool(kernels.native.read_members(_HASHING, table, batch, *how))
