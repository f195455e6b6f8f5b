"""What can hold target/, input/ and mask/: a folder on a disk or at a URL, or an archive."""

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from shardprep.errors import BadInputError
from shardprep.interface import Survey
from shardprep.media.archives import Archive
from shardprep.media.files import ABSENT, explain_fault, read_file, read_start, stamp_listed_file
from shardprep.media.folders import list_files, scan_folder, stamp_of
from shardprep.media.images import is_image_file
from shardprep.media.remote.prefetcher import in_order
from shardprep.media.search import Search
from shardprep.media.trees import ArchiveTree, File
from shardprep.storage import join_source, redact

Frame = tuple[str, str | None]
"""An image's path in its folder, and the reason to reject it."""


class Holder(ABC):
    label: str
    prefix = ""
    """Starts the ids, if it is one archive of several."""
    damage: tuple[str, str] | None = None
    remote = False

    @abstractmethod
    def subfolders(self) -> list[str]:
        """Those at the top, sorted, without hidden ones and the output."""

    @abstractmethod
    def has_folder(self, path: str) -> bool: ...

    @abstractmethod
    def has(self, path: str) -> bool: ...

    @abstractmethod
    def images(self, folder: str, survey: Survey) -> Iterator[Frame]: ...

    @abstractmethod
    def find(self, path: str) -> File: ...

    @abstractmethod
    def measure(self, file: File) -> Any: ...


class OnDisk(Holder):
    def __init__(self, root: str, search: Search, survey: Survey) -> None:
        self.label = self._root = root
        self._search = search
        self._output = survey.output

    def subfolders(self) -> list[str]:
        try:
            names = sorted(name for name in os.listdir(self._root) if not name.startswith("."))
        except OSError as error:
            raise explain_fault(self._root, error) from error
        real = {name: os.path.realpath(os.path.join(self._root, name)) for name in names}
        return [name for name in names if self.has_folder(name) and real[name] != self._output]

    def has_folder(self, path: str) -> bool:
        return os.path.isdir(os.path.join(self._root, path))

    def has(self, path: str) -> bool:
        return os.path.lexists(os.path.join(self._root, path))

    def images(self, folder: str, survey: Survey) -> Iterator[Frame]:
        found = scan_folder(os.path.join(self._root, folder), is_image_file, 0, survey)
        return ((item.id, item.problem) for item in found)

    def find(self, path: str) -> File:
        return File(stamp_listed_file(self._root, path))

    def measure(self, file: File) -> Any:
        return self._search.measured(
            functools.partial(read_file, self._root, file.stamp), file.stamp.size
        )


class _Listed(Holder):
    """It has all its paths in memory."""

    _paths: Iterable[str]

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {path.rpartition("/")[0] for path in self._paths} - {""}

    def subfolders(self) -> list[str]:
        return sorted({folder.partition("/")[0] for folder in self._folders})

    def has_folder(self, path: str) -> bool:
        return any(f"{folder}/".startswith(_start(path)) for folder in self._folders)

    def has(self, path: str) -> bool:
        return os.path.normpath(path) in self._paths

    def _inside(self, folder: str) -> list[tuple[str, str]]:
        """Each file's path, and its path in the folder."""
        start = _start(folder)
        return [
            (path, path[len(start) :]) for path in sorted(self._paths) if path.startswith(start)
        ]


def _start(folder: str) -> str:
    return f"{os.path.normpath(folder)}/".removeprefix("./")


class AtUrl(_Listed):
    remote = True

    def __init__(self, root: str, search: Search, survey: Survey) -> None:
        self.label, self._root, self._search = redact(root), root, search
        self._paths = self._stats = dict(list_files(root, survey))

    def images(self, folder: str, survey: Survey) -> Iterator[Frame]:
        paths = self._inside(folder)
        verdicts = in_order(
            lambda each: is_image_file(join_source(self._root, each[0])),
            paths,
            lambda each: self._search.by_name(each[0]) is None,
        )
        for (_, name), wanted in zip(paths, verdicts, strict=True):
            if wanted:
                yield name, None
            survey.passed_over += not wanted

    def find(self, path: str) -> File:
        if not self.has(path):
            raise BadInputError(f"{path}: {ABSENT}")
        return File(stamp_of(self._root, (path, self._stats[os.path.normpath(path)])))

    def measure(self, file: File) -> Any:
        url = join_source(self._root, file.stamp.path)
        return self._search.measured(
            functools.partial(read_start, url, file.stamp), file.stamp.size
        )


class InArchive(_Listed):
    def __init__(self, path: str, archive: Archive, search: Search, top: str = "") -> None:
        self.label, self.prefix = redact(path), archive.stamp.path
        self.damage = (archive.name, archive.damage) if archive.damage else None
        self._tree = ArchiveTree(path, archive, search, top)
        self._paths = self._tree.members

    def images(self, folder: str, survey: Survey) -> Iterator[Frame]:
        for path, name in self._inside(folder):
            if (member := self._tree.members[path]).wanted:
                yield name, member.problem
            survey.passed_over += not member.wanted

    def find(self, path: str) -> File:
        return self._tree.find(path)

    def measure(self, file: File) -> Any:
        return file.measure
