"""Listing the files of a folder tree."""

import heapq
import itertools
import os
import re
from collections.abc import Callable, Iterator

from shardprep.errors import BadInputError
from shardprep.interface import FileStamp, Input, Survey
from shardprep.media.files import exists, explain_fault, stamp_file
from shardprep.storage import SourceStat, is_url, join_source, list_source, local_path

# Thumbnails and resource forks, under names that are not hidden.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "__pycache__"}
_HIDDEN = re.compile(rf"(?<![^/])(\.[^/]*|{'|'.join(map(re.escape, _SYSTEM_FOLDERS))})(?![^/])")
_RUN = 50_000
_NAME = re.compile("[^\0]+")

Listed = tuple[str, SourceStat | None]
"""A relative path, and what its listing told of the file."""


def scan_folder(
    root: str, wanted: Callable[[str], bool], weight: int, survey: Survey
) -> Iterator[Input]:
    """An input for each wanted file, whose id is its relative path."""
    for path, stat in list_files(root, survey):
        full = join_source(root, path)
        if not wanted(full) and (stat or exists(full)):
            survey.passed_over += 1
            continue
        try:
            yield Input(path, path, weight, (stamp_of(root, (path, stat)),))
        except BadInputError as error:
            yield Input(path, path, problem=str(error))


def stamp_of(root: str, listed: Listed) -> FileStamp:
    path, stat = listed
    return FileStamp(path, stat.size, stat.modified_ns) if stat else stamp_file(root, path)


def walk(root: str, survey: Survey) -> Iterator[str]:
    """Relative paths in sorted order, through links. Hidden files and the output are left out."""
    return (path for path, _ in list_files(root, survey))


def list_files(root: str, survey: Survey) -> Iterator[Listed]:
    """The same, with what comes at no further cost."""
    return _list_url(root, survey) if is_url(root) else _list_disk(local_path(root), survey)


def hidden_part(path: str) -> str | None:
    """The outermost hidden folder of a relative path, or the path if the file itself is hidden."""
    found = _HIDDEN.search(path)
    return path[: found.end()] if found else None


def _list_url(root: str, survey: Survey) -> Iterator[Listed]:
    start, output = join_source(root, ""), join_source(survey.output or ".", "")
    inside = output.removeprefix(start) if output.startswith(start) else ""
    counted = None
    for path, stat in list_source(root):
        if inside and path.startswith(inside):
            continue
        # The listing puts `./` before a key that would be taken for a whole path or URL.
        marked = path.startswith(".//") or "://" in path
        if not (hidden := hidden_part(path.removeprefix("./") if marked else path)):
            yield path, stat
        elif hidden != counted:
            counted = hidden
            survey.passed_over += 1


def _list_disk(root: str, survey: Survey) -> Iterator[Listed]:
    # The folders being listed, outermost first: real path, relative path, remaining names.
    stack = [(os.path.realpath(root), "", _sorted_names(root))]
    while stack:
        _, prefix, names = stack[-1]
        name = next(names, None)
        if name is None:
            stack.pop()
        elif name.startswith(".") or name.removesuffix("/") in _SYSTEM_FOLDERS:
            survey.passed_over += 1
        elif not name.endswith("/"):
            yield prefix + name, None
        else:
            folder = os.path.join(root, prefix + name)
            real = os.path.realpath(folder)
            if real != survey.output and all(real != outer for outer, _, _ in stack):
                stack.append((real, prefix + name, _sorted_names(folder)))


def _sorted_names(folder: str) -> Iterator[str]:
    """A folder's name ends in `/`, which sorts it as the paths inside it would sort."""
    try:
        with os.scandir(folder) as entries:
            names = (entry.name + "/" * _is_folder(entry) for entry in entries)
            # Joined, a million names take a fifth of the memory that they would as strings.
            runs = list(iter(lambda: "\0".join(sorted(itertools.islice(names, _RUN))), ""))
    except OSError as error:
        raise explain_fault(folder, error) from error
    return heapq.merge(*(map(re.Match.group, _NAME.finditer(run)) for run in runs))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
