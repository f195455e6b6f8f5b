"""Listing the files of a folder tree."""

import os
from collections.abc import Callable, Iterator

from shardprep.errors import BadInputError
from shardprep.interface import Input, Survey
from shardprep.media.files import explain_fault, stamp_file

# Thumbnails and resource forks, under names that are not hidden.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "__pycache__"}


def scan_folder(
    root: str, wanted: Callable[[str], bool], weight: int, survey: Survey
) -> Iterator[Input]:
    """An input for each wanted file, whose id is its relative path."""
    for path in walk(root, survey):
        full = os.path.join(root, path)
        if not wanted(full) and os.path.exists(full):
            survey.passed_over += 1
            continue
        try:
            yield Input(path, path, weight, (stamp_file(root, path),))
        except BadInputError as error:
            yield Input(path, path, problem=str(error))


def walk(root: str, survey: Survey) -> Iterator[str]:
    """Relative paths in sorted order, through links. Hidden files and the output are left out."""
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
            yield prefix + name
        else:
            folder = os.path.join(root, prefix + name)
            real = os.path.realpath(folder)
            if real != survey.output and all(real != outer for outer, _, _ in stack):
                stack.append((real, prefix + name, _sorted_names(folder)))


def _sorted_names(folder: str) -> Iterator[str]:
    """A folder's name ends in `/`, which sorts it as the paths inside it would sort."""
    try:
        with os.scandir(folder) as entries:
            return iter(sorted(entry.name + "/" * _is_folder(entry) for entry in entries))
    except OSError as error:
        raise explain_fault(folder, error) from error


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
