"""Finding files by their paths, in a folder on a disk, a folder at a URL or an archive."""

import functools
import os
import posixpath
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from shardprep.errors import BadInputError
from shardprep.interface import Survey
from shardprep.sources.archives import Archive
from shardprep.sources.blobs import location_of, measure_blob
from shardprep.sources.folders import is_wanted, list_files, stamp_of
from shardprep.sources.model import Blob, FileKind
from shardprep.sources.stamps import ABSENT, exists, explain_fault, stamp_listed_file
from shardprep.storage import is_url, join_path, redact
from shardprep.storage.threads import in_order


class FoundFile(NamedTuple):
    blob: Blob
    measure: Any = None
    """What `FileKind.measured` gave, unless that would be as cheap later."""


class Tree(ABC):
    """Files under one root. Any thread may call `find`."""

    prefix = ""
    """The archive's path, if it is one of several in a source."""
    damage: tuple[str, str] | None = None
    """An archive's name, and the reason that its listing broke off."""
    remote = False

    def __init__(self, root: str, kind: FileKind) -> None:
        self.root = root
        self.label = redact(root) if is_url(root) else root
        self._kind = kind

    @abstractmethod
    def find(self, path: str) -> FoundFile:
        """Return a file, or raise a BadInputError that starts with its path."""

    @abstractmethod
    def has(self, path: str) -> bool: ...

    @abstractmethod
    def has_folder(self, path: str) -> bool: ...

    @abstractmethod
    def subfolders(self, survey: Survey) -> list[str]:
        """Return the folders at the top, sorted, without hidden ones and the output."""

    @abstractmethod
    def files_in(self, folder: str, survey: Survey) -> Iterator[tuple[str, str | None]]:
        """List a folder's files of the kind, each with the reason to reject it, if it has one."""


class FolderTree(Tree):
    """Asks for each file by itself. Only on a disk can it also list them."""

    def __init__(self, root: str, kind: FileKind) -> None:
        super().__init__(root, kind)
        self.remote = is_url(root)
        self._find_remote = functools.lru_cache(1024)(self._find)  # Rows can share a file.

    def find(self, path: str) -> FoundFile:
        if self.remote or "://" in path:
            return self._find_remote(path)
        return FoundFile(Blob(stamp_listed_file(self.root, path)))

    def _find(self, path: str) -> FoundFile:
        blob = Blob(stamp_listed_file(self.root, path))
        at_url = is_url(location_of(self.root, blob))
        return FoundFile(blob, measure_blob(self.root, blob, self._kind) if at_url else None)

    def has(self, path: str) -> bool:
        return os.path.lexists(os.path.join(self.root, path))

    def has_folder(self, path: str) -> bool:
        return os.path.isdir(os.path.join(self.root, path))

    def subfolders(self, survey: Survey) -> list[str]:
        try:
            names = sorted(name for name in os.listdir(self.root) if not name.startswith("."))
        except OSError as error:
            raise explain_fault(self.root, error) from error
        real = {name: os.path.realpath(os.path.join(self.root, name)) for name in names}
        return [name for name in names if self.has_folder(name) and real[name] != survey.output]

    def files_in(self, folder: str, survey: Survey) -> Iterator[tuple[str, str | None]]:
        root = os.path.join(self.root, folder)
        for listed in list_files(root, survey):
            full = os.path.join(root, listed[0])
            if not is_wanted(self._kind, full) and exists(full):
                survey.passed_over += 1
                continue
            try:
                stamp_of(root, listed)
            except BadInputError as error:
                yield listed[0], str(error)
            else:
                yield listed[0], None


class _ListedTree(Tree):
    """Has all its paths in memory."""

    _paths: Collection[str]

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {path.rpartition("/")[0] for path in self._paths} - {""}

    @functools.cached_property
    def _by_composed_form(self) -> dict[str, str]:
        return {
            unicodedata.normalize("NFC", each): each for each in self._paths if not each.isascii()
        }

    def _as_stored(self, path: str) -> str:
        """Return the path itself, unless the tree has it only in another Unicode form."""
        if path in self._paths or path.isascii():
            return path
        return self._by_composed_form.get(unicodedata.normalize("NFC", path), path)

    def has(self, path: str) -> bool:
        return os.path.normpath(path) in self._paths

    def has_folder(self, path: str) -> bool:
        return any(f"{folder}/".startswith(_as_prefix(path)) for folder in self._folders)

    def subfolders(self, survey: Survey) -> list[str]:
        return sorted({folder.partition("/")[0] for folder in self._folders})

    def _inside(self, folder: str) -> list[tuple[str, str]]:
        """Return each file's path in the tree, and its path in the folder."""
        start = _as_prefix(folder)
        paths = sorted(path for path in self._paths if path.startswith(start))
        return [(path, path[len(start) :]) for path in paths]


def _as_prefix(folder: str) -> str:
    return f"{os.path.normpath(folder)}/".removeprefix("./")


class BucketTree(_ListedTree):
    """A folder at a URL, listed once."""

    remote = True

    def __init__(self, root: str, kind: FileKind, survey: Survey) -> None:
        super().__init__(root, kind)
        self._paths = self._stats = dict(list_files(root, survey))

    def find(self, path: str) -> FoundFile:
        if not self.has(path) and not self.has(path := self._as_stored(path)):
            raise BadInputError(f"{path}: {ABSENT}")
        return FoundFile(Blob(stamp_of(self.root, (path, self._stats[os.path.normpath(path)]))))

    def files_in(self, folder: str, survey: Survey) -> Iterator[tuple[str, str | None]]:
        paths = self._inside(folder)
        verdicts = in_order(
            lambda each: is_wanted(self._kind, join_path(self.root, each[0])),
            paths,
            lambda each: self._kind.by_name(each[0]) is None,
        )
        for (_, name), wanted in zip(paths, verdicts, strict=True):
            if wanted:
                yield name, None
            survey.passed_over += not wanted


class ArchiveTree(_ListedTree):
    """Paths start at `top`, a folder inside the archive. A URL stands for itself."""

    def __init__(self, root: str, archive: Archive, kind: FileKind, top: str = "") -> None:
        super().__init__(root, kind)
        self.prefix = archive.stamp.path
        self.label = redact(join_path(root, self.prefix) if self.prefix else root)
        self.damage = (archive.name, archive.damage) if archive.damage else None
        self._archive = archive
        self._outside = FolderTree(".", kind)
        self._paths = self._entries = {
            entry.name.removeprefix(top): entry
            for entry in archive.entries
            if entry.name.startswith(top)
        }

    def find(self, path: str) -> FoundFile:
        if is_url(path):
            return self._outside.find(path)
        name = path if path in self._entries else posixpath.normpath(path.replace("\\", "/"))
        if name.lstrip("/") not in self._entries:
            name = self._as_stored(name.lstrip("/"))
        if (entry := self._entries.get(name.lstrip("/"))) is None:
            lost = f", or is lost: {': '.join(self.damage)}" if self.damage else ""
            raise BadInputError(f"{path}: {ABSENT}{lost}")
        if entry.problem:
            raise BadInputError(f"{path}: {entry.problem}")
        blob = self._archive.blob_of(entry, posixpath.join(self.prefix, name))
        # One that the listing passed over is read all the same, whatever its name says.
        measure = entry.measure if entry.wanted else measure_blob(self.root, blob, self._kind)
        return FoundFile(blob, measure)

    def files_in(self, folder: str, survey: Survey) -> Iterator[tuple[str, str | None]]:
        for path, name in self._inside(folder):
            if (entry := self._entries[path]).wanted:
                yield name, entry.problem
            survey.passed_over += not entry.wanted
