"""List and read the datasets of HDF5 files, which the library must open on a disk by itself."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from shardprep.codecs.arrays.npy import check_dtype, normalized
from shardprep.errors import BadInputError
from shardprep.interface.limits import USUAL, Limits

# gzip shrinks by 1,032 to 1 at best. Beyond that, a dataset was declared but never written.
_MAX_RATIO = 2048
_ALWAYS_ALLOWED_BYTES = 1 << 26
_AT_ONCE = 256
_Name = str | bytes
_Group = tuple[_Name, ...]
_Ask = Callable[[str, _Group, Any], Any]


def open_hdf5(path: str) -> Any:
    import h5py

    with _blaming_the_data("it is not an HDF5 file, or is cut short"):
        return h5py.File(path, "r")


def read_hdf5(file: Any, key: str, limits: Limits = USUAL, *, copied: bool = False) -> np.ndarray:
    """Return a dataset of real numbers or bools. A scalar gets shape (1,).

    A file that is `copied` lacks its neighbours, so a dataset that draws on them is rejected.
    """
    import h5py

    with _blaming_the_data(f"the HDF5 dataset {key} is damaged, or needs a missing filter"):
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
        limits.check_shape((*item.shape, *item.dtype.shape))
        return normalized(np.asarray(item[()]))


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


def list_hdf5(ask: _Ask) -> Iterator[tuple[str, int]]:
    """List the key and decoded size of every dataset, in h5py's order, as `group/name`.

    `ask` is an `Hdf5Lister`, or a call of one in a process that may crash. A link to nothing is
    listed too, so that it is rejected by name.
    """
    yield from _walk(ask, (), [ask("items", (), ["/"])[0].group])


class Hdf5Lister:
    """Answers `list_hdf5`. No answer depends on an earlier one, as its process may be replaced."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file: Any = None
        self._unread: dict[tuple[_Group, int], Iterator[_Name]] = {}

    def __call__(self, question: str, group: _Group, argument: Any) -> Any:
        with _blaming_the_data("its list of datasets is damaged"):
            self._file = opened = self._file or open_hdf5(self._path)
            for name in group:
                opened = opened[name]
            if question == "names":
                return self._names(opened, group, argument)
            return [_describe(opened, name) for name in argument]

    def _names(self, opened: Any, group: _Group, start: int) -> list[_Name]:
        unread = self._unread.pop((group, start), None) or islice(opened, start, None)
        if len(names := list(islice(unread, _AT_ONCE))) == _AT_ONCE:
            self._unread[group, start + _AT_ONCE] = unread
        return names


class _Item(NamedTuple):
    size: int | None = 0
    """It is None for what is no dataset."""
    group: tuple[str, int] | None = None
    """A group's file and address show when a link leads in a circle."""


def _walk(ask: _Ask, group: _Group, ancestors: list[Any]) -> Iterator[tuple[str, int]]:
    # h5py's own visitor passes over links, and cannot stream.
    for start in count(0, _AT_ONCE):
        names = ask("names", group, start)
        for name, item in zip(names, _items(ask, group, names), strict=True):
            if item.size is not None:
                yield "/".join(map(_spelled, (*group, name))), item.size
            elif item.group and item.group not in ancestors:
                yield from _walk(ask, (*group, name), [*ancestors, item.group])
        if len(names) < _AT_ONCE:
            return


def _items(ask: _Ask, group: _Group, names: list[_Name]) -> list[_Item]:
    with suppress(BadInputError):
        return list(ask("items", group, names))
    if len(names) == 1:
        return [_Item()]  # It crashes or hangs, and a worker will reject it for that.
    return [item for name in names for item in _items(ask, group, [name])]


def _spelled(name: _Name) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def _describe(group: Any, name: _Name) -> _Item:
    import h5py

    with suppress(BadInputError), _blaming_the_data("the link cannot be followed"):
        item = group.get(name)
        if isinstance(item, h5py.Dataset):
            return _Item(int(item.nbytes))
        if isinstance(item, h5py.Group):
            identity = os.path.realpath(item.file.filename), h5py.h5o.get_info(item.id).addr
            return _Item(None, identity)
        return _Item(None if isinstance(item, h5py.Datatype) else 0)
    return _Item()


@contextmanager
def _blaming_the_data(reason: str) -> Iterator[None]:
    """h5py raises OSError for bad bytes as well, but then without an error number."""
    try:
        yield
    except OSError as error:
        if error.errno in (None, 0, errno.EINVAL, errno.EOVERFLOW):
            raise BadInputError(reason) from None
        raise OSError(error.errno, os.strerror(error.errno or 0)) from error
    except (KeyError, OverflowError, RuntimeError, TypeError, ValueError):
        raise BadInputError(reason) from None
