"""Read the datasets of HDF5 files."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from shardprep.errors import BadInputError
from shardprep.interface.limits import USUAL, Limits
from shardprep.media.arrays.numeric import check_dtype, normalized
from shardprep.media.arrays.open_files import OpenFiles

# gzip shrinks by 1,032 to 1 at best. Beyond that, a dataset was declared but never written.
_MAX_RATIO = 2048
_ALWAYS_ALLOWED_BYTES = 1 << 26


class Hdf5Reader:
    """Reads datasets, keeping at most `max_open` files open."""

    def __init__(self, max_open: int = 64, limits: Limits = USUAL) -> None:
        self._limits = limits
        self._files = OpenFiles(open_hdf5, max_open)

    def read(self, path: str, key: str, *, copied: bool = False) -> np.ndarray:
        """A dataset of real numbers or bools. A scalar gets shape (1,)."""
        import h5py

        file = self._files.get(path)
        with blaming_the_data(f"the HDF5 dataset {key} is damaged, or needs a missing filter"):
            item = file.get(key)
            if item is None:
                raise BadInputError(f"the HDF5 file has no dataset {key}")
            if not isinstance(item, h5py.Dataset):
                raise BadInputError(f"{key} is an HDF5 group or type, not a dataset")
            if item.shape is None:
                raise BadInputError(f"the HDF5 dataset {key} has no value")
            if item.is_virtual:
                _check_sources(key, item, copied)
            check_dtype(np.dtype("S") if h5py.check_string_dtype(item.dtype) else item.dtype.base)
            if item.nbytes > _ALWAYS_ALLOWED_BYTES and not item.is_virtual:
                stored = min(item.id.get_storage_size(), item.file.id.get_filesize())
                if item.nbytes > _MAX_RATIO * stored:
                    raise BadInputError(
                        f"the HDF5 dataset {key} declares {item.nbytes} bytes, but stores {stored}"
                    )
            self._limits.check_shape((*item.shape, *item.dtype.shape))
            return normalized(np.asarray(item[()]))

    def close(self) -> None:
        self._files.close()


def _check_sources(key: str, virtual: Any, copied: bool) -> None:
    """Where HDF5 does not find a source of a virtual dataset, it gives fill values in silence."""
    sources = sorted({(each.file_name, each.dset_name) for each in virtual.virtual_sources()})
    if copied and any(name != "." for name, _ in sources):
        raise BadInputError(
            f"the HDF5 dataset {key} draws on other files, so all must lie on a disk"
        )
    for name, dataset in sources:
        if _is_lost(virtual.file.filename, name, dataset):
            raise BadInputError(
                f"the HDF5 dataset {key} draws on {dataset} in "
                f"{'its own file' if name == '.' else name}, which is missing"
            )


def _is_lost(path: str, name: str, dataset: str) -> bool:
    if "%" in name + dataset or os.environ.get("HDF5_VDS_PREFIX"):
        return False  # Patterns and search paths are left to the library.
    relative = os.path.basename(name) if os.path.isabs(name) else name
    folders = os.path.dirname(path), "", os.path.dirname(os.path.realpath(path))
    places = [path] if name == "." else [name, *(os.path.join(at, relative) for at in folders)]
    for place in filter(os.path.isfile, places):
        with open_hdf5(place) as file:
            if dataset in file:
                return False
    return True


def open_hdf5(path: str) -> Any:
    import h5py

    with blaming_the_data("it is not an HDF5 file, or is cut short"):
        return h5py.File(path, "r")


@contextmanager
def blaming_the_data(reason: str) -> Iterator[None]:
    """h5py raises OSError for bad bytes as well, but then without an error number."""
    try:
        yield
    except OSError as error:
        if error.errno in (None, 0, errno.EINVAL, errno.EOVERFLOW):
            raise BadInputError(reason) from None
        raise OSError(error.errno, os.strerror(error.errno or 0)) from error
    except (KeyError, OverflowError, RuntimeError, TypeError, ValueError):
        raise BadInputError(reason) from None
