"""List the datasets of an HDF5 file, with the library in a process of its own."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from typing import Any, NamedTuple

from shardprep.errors import BadInputError, SourceError
from shardprep.interface import Survey
from shardprep.isolation import Guarded
from shardprep.media.arrays.hdf5 import blaming_the_data, open_hdf5
from shardprep.sources.stamps import with_faults_explained

_AT_ONCE = 256
_Name = str | bytes
_Group = tuple[_Name, ...]


class _Item(NamedTuple):
    size: int | None = 0
    """None for what is no dataset."""
    group: tuple[str, int] | None = None
    """Its file and address, by which a link that leads in a circle is known."""


def list_hdf5(
    path: str, copy: str | None = None, survey: Survey | None = None
) -> Iterator[tuple[str, int]]:
    """The key and decoded size of every dataset, in h5py's order; nested keys are `group/name`.

    A link to nothing is listed too, so that it is rejected by name. A URL needs its `copy`.
    """
    try:
        with Guarded(_File(copy or path), survey or Survey()) as ask:
            yield from _walk(ask, path, (), [ask(path, "items", (), ["/"])[0].group])
    except BadInputError as error:
        raise SourceError(
            f"{path}: {error}.\nGive a complete HDF5 file, or another type for this source."
        ) from None


def _walk(
    ask: Guarded[Any], path: str, group: _Group, ancestors: list[Any]
) -> Iterator[tuple[str, int]]:
    # h5py's own visitor passes over links, and cannot stream.
    for start in count(0, _AT_ONCE):
        names = ask(path, "names", group, start)
        for name, item in zip(names, _items(ask, path, group, names), strict=True):
            if item.size is not None:
                yield "/".join(map(_spelled, (*group, name))), item.size
            elif item.group and item.group not in ancestors:
                yield from _walk(ask, path, (*group, name), [*ancestors, item.group])
        if len(names) < _AT_ONCE:
            return


def _items(ask: Guarded[Any], path: str, group: _Group, names: list[_Name]) -> list[_Item]:
    with suppress(BadInputError):
        return list(ask(path, "items", group, names))
    if len(names) == 1:
        return [_Item()]  # It crashes or hangs, and a worker will reject it for that.
    return [item for name in names for item in _items(ask, path, group, [name])]


def _spelled(name: _Name) -> str:
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


class _File:
    """The other process's half. No answer depends on an earlier one, as it may be replaced."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file: Any = None
        self._unread: dict[tuple[_Group, int], Iterator[_Name]] = {}

    def __call__(self, question: str, group: _Group, argument: Any) -> Any:
        def answer() -> Any:
            with blaming_the_data("its list of datasets is damaged"):
                self._file = opened = self._file or open_hdf5(self._path)
                for name in group:
                    opened = opened[name]
                if question == "names":
                    return self._names(opened, group, argument)
                return [_describe(opened, name) for name in argument]

        return with_faults_explained(self._path, answer)

    def _names(self, opened: Any, group: _Group, start: int) -> list[_Name]:
        unread = self._unread.pop((group, start), None) or islice(opened, start, None)
        if len(names := list(islice(unread, _AT_ONCE))) == _AT_ONCE:
            self._unread[group, start + _AT_ONCE] = unread
        return names


def _describe(group: Any, name: _Name) -> _Item:
    import h5py

    with suppress(BadInputError), blaming_the_data("the link cannot be followed"):
        item = group.get(name)
        if isinstance(item, h5py.Dataset):
            return _Item(int(item.nbytes))
        if isinstance(item, h5py.Group):
            identity = os.path.realpath(item.file.filename), h5py.h5o.get_info(item.id).addr
            return _Item(None, identity)
        return _Item(None if isinstance(item, h5py.Datatype) else 0)
    return _Item()
