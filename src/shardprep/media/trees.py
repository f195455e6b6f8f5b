"""Finding a file by its path, whether in a folder or in an archive."""

import functools
import posixpath
from typing import Any, NamedTuple, Protocol

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp
from shardprep.media.archives import Archive, content_of
from shardprep.media.files import ABSENT, read_start, stamp_listed_file
from shardprep.media.search import Search
from shardprep.storage import is_url, join_source, read_source


class File(NamedTuple):
    stamp: FileStamp
    place: dict[str, Any] | None = None
    """For an input's payload, if it is a member of an archive."""
    measure: Any = None


class Tree(Protocol):
    def find(self, path: str) -> File:
        """Raises a BadInputError that starts with the path. Any thread may call it."""


class FolderTree:
    def __init__(self, root: str, search: Search) -> None:
        self._root = root
        self._search = search
        self._remote = is_url(root)
        self._find_remote = functools.lru_cache(1024)(self._find)  # Rows can share a file.

    def find(self, path: str) -> File:
        if self._remote or "://" in path:
            return self._find_remote(path)
        return File(stamp_listed_file(self._root, path))

    def _find(self, path: str) -> File:
        stamp = stamp_listed_file(self._root, path)
        if not is_url(url := join_source(self._root, stamp.path)):
            return File(stamp)
        return File(
            stamp,
            None,
            self._search.measured(functools.partial(read_start, url, stamp), stamp.size),
        )


class ArchiveTree:
    """Paths start at `top`, a folder inside the archive. A URL stands for itself."""

    def __init__(self, path: str, archive: Archive, search: Search, top: str = "") -> None:
        self._path = path
        self._archive = archive
        self._search = search
        self._outside = FolderTree(".", search)
        self.members = {
            member.name.removeprefix(top): member
            for member in archive.members
            if member.name.startswith(top)
        }

    def find(self, path: str) -> File:
        if is_url(path):
            return self._outside.find(path)
        name = path if path in self.members else posixpath.normpath(path.replace("\\", "/"))
        archive, member = self._archive, self.members.get(name.lstrip("/"))
        if member is None:
            damage = f", or is lost: {archive.name}: {archive.damage}" if archive.damage else ""
            raise BadInputError(f"{path}: {ABSENT}{damage}")
        if member.problem:
            raise BadInputError(f"{path}: {member.problem}")
        measure = member.measure
        if not member.wanted:  # It is read whatever its name says.
            read = functools.partial(read_source, self._path)
            measure = self._search.measured(
                functools.partial(content_of, member.span, read), member.span.size
            )
        stamp = archive.stamp_of(member, posixpath.join(archive.stamp.path, name))
        return File(stamp, archive.place([member]), measure)
