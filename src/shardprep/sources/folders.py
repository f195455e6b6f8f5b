"""The one lister of files: those of a folder tree, and those that a pattern matches.

A pattern is a source such as `shards/*.tar` or `shards/{00000..00099}.tar`.
"""

import errno
import fnmatch
import glob
import heapq
import itertools
import os
import re
from collections.abc import Iterator

from braceexpand import braceexpand

from shardprep.errors import MissingFileError, SourceError
from shardprep.interface import FileStamp, Survey
from shardprep.sources.model import HEAD_BYTES, FileKind
from shardprep.sources.stamps import exists, explain_fault, stamp_file
from shardprep.storage import (
    FileStat,
    base_name,
    is_url,
    join_path,
    list_objects,
    local_path,
    parent_path,
    read_range,
    redact,
    stat_file,
)
from shardprep.storage.urls import is_web

# Thumbnails and resource forks, under names that are not hidden.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found", "__pycache__"}
_HIDDEN = re.compile(rf"(?<![^/])(\.[^/]*|{'|'.join(map(re.escape, _SYSTEM_FOLDERS))})(?![^/])")
_WILDCARD = re.compile(r"[*?\[]")
_NO_MATCH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_RUN = 50_000
_NAME = re.compile("[^\0]+")

Listed = tuple[str, FileStat | None]
"""A relative path, and what its listing told of the file."""


def is_folder(path: str) -> bool:
    found = stat_file(path) if is_url(path) else None
    return found.is_folder if found else os.path.isdir(path)


def is_wanted(kind: FileKind, path: str) -> bool:
    """Return whether a file is meant to be of this kind. Only an unfamiliar name costs a read.

    A file with the kind's extension counts even if it is broken, so that it is rejected with a
    reason. One with an unfamiliar extension that cannot be read does not.
    """
    remote = is_url(path)
    if (wanted := kind.by_name(base_name(path) if remote else path)) is not None:
        return wanted
    if not remote and not os.path.isfile(path):  # Opening a named pipe would wait for ever.
        return False
    try:
        return bool(kind.by_head and kind.by_head(read_range(path, 0, HEAD_BYTES)))
    except (OSError, MissingFileError):
        return False


def stamp_of(root: str, listed: Listed) -> FileStamp:
    path, stat = listed
    return FileStamp(path, stat.size, stat.modified_ns) if stat else stamp_file(root, path)


def walk(root: str, survey: Survey) -> Iterator[str]:
    """List the paths alone."""
    return (path for path, _ in list_files(root, survey))


def list_files(root: str, survey: Survey) -> Iterator[Listed]:
    """List relative paths in sorted order, through links, without hidden files and the output."""
    return _list_url(root, survey) if is_url(root) else _list_disk(local_path(root), survey)


def hidden_part(path: str) -> str | None:
    """Return a relative path's outermost hidden folder, or the path if the file is hidden."""
    found = _HIDDEN.search(path)
    return path[: found.end()] if found else None


def _list_url(root: str, survey: Survey) -> Iterator[Listed]:
    start, output = join_path(root, ""), join_path(survey.output or ".", "")
    inside = output.removeprefix(start) if output.startswith(start) else ""
    counted = None
    for path, stat in list_objects(root):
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
            names = (entry.name + "/" * _entry_is_folder(entry) for entry in entries)
            # Joined, a million names take a fifth of the memory that they would as strings.
            runs = list(iter(lambda: "\0".join(sorted(itertools.islice(names, _RUN))), ""))
    except OSError as error:
        raise explain_fault(folder, error) from error
    return heapq.merge(*(map(re.Match.group, _NAME.finditer(run)) for run in runs))


def _entry_is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def split_pattern(source: str) -> tuple[str, str] | None:
    """Return the folder before the first wildcard, and the rest, unless a file has this name."""
    marks = "{" if is_web(source) else "{*?["
    names, places = [], [source]
    while (parent := parent_path(places[-1])) != places[-1]:
        names.append(base_name(places[-1]))
        places.append(parent)
    found = None
    for at, name in enumerate(names):
        if any(mark in name for mark in marks):
            if not is_web(source) and exists(places[at]):
                break
            found = places[at + 1] or ".", "/".join(reversed(names[: at + 1]))
    return found


def list_matches(root: str, pattern: str, survey: Survey) -> Iterator[Listed]:
    """List braces in their own order, and what a wildcard finds sorted. A folder gives its files.

    A name that braces spell out is given even if nothing has it, and is then rejected.
    """
    try:
        spelled = braceexpand(pattern, escape=False)
    except ValueError:
        source = redact(os.path.join(root, pattern))
        raise SourceError(f"the braces in {source} do not pair up.\nCheck the path.") from None
    seen: set[str] = set()
    for each in spelled:
        for path, stat in _matches(root, each, survey):
            if path not in seen:
                seen.add(path)
                yield path, stat


def searched_folder(root: str, pattern: str, path: str) -> str:
    """Return the folder, as a prefix, whose `list_around` has the neighbours of a match.

    In a bucket that is the folder which the pattern lists anyway, as each listing is a request.
    """
    folders = path.split("/")[:-1]
    if is_url(root):
        steps = enumerate(pattern.split("/"))
        folders = folders[: next((at for at, step in steps if _WILDCARD.search(step)), None)]
    return "".join(f"{name}/" for name in folders)


def list_around(root: str, prefix: str, survey: Survey) -> Iterator[Listed]:
    """List a folder's files in order: on a disk only its own, and in a bucket all below it."""
    if is_url(root):
        return _files_in(root, prefix.rstrip("/"), Survey(output=survey.output))
    folder = os.path.join(root, prefix)
    names = _sorted_names(folder) if os.path.isdir(folder) else ()
    return ((prefix + name, None) for name in names if name[0] != "." and name[-1] != "/")


def _matches(root: str, pattern: str, survey: Survey) -> Iterator[Listed]:
    steps = pattern.rstrip("/").split("/")
    wild = [] if is_web(root) else [at for at, step in enumerate(steps) if _WILDCARD.search(step)]
    if wild and is_url(root):
        below = _files_in(root, "/".join(steps[: wild[0]]), survey)
        yield from (each for each in below if _starts_with(each[0].split("/"), steps))
        return
    if wild:
        _check_readable(root, steps, wild[0])
    paths = glob.glob(pattern, root_dir=root, recursive=True) if wild else [pattern]
    for path in sorted(each.rstrip("/") + "/" * _match_is_folder(root, each) for each in paths):
        if path.endswith("/"):
            yield from _files_in(root, path.rstrip("/"), survey)
        else:
            yield path, None


def _check_readable(root: str, steps: list[str], first_wild: int) -> None:
    """`glob` takes a folder that it cannot read for an empty one."""
    for at, step in enumerate(steps[first_wild:], first_wild):
        if at > first_wild and steps[at - 1] == "**" and _WILDCARD.search(step):
            continue  # These folders have just been checked.
        above = "".join(f"{each}/" for each in steps[: at + (step == "**")])
        folders = [above]
        if _WILDCARD.search(above):
            # glob leaves out the root, which `**` matches too.
            folders = [""] * (steps[0] == "**") + glob.glob(above, root_dir=root, recursive=True)
        for folder in folders:
            full = os.path.join(root, folder)
            try:
                if _WILDCARD.search(step):
                    with os.scandir(full) as entries:
                        next(entries, None)
                else:
                    os.lstat(os.path.join(full, step))
            except OSError as error:
                # A folder source leaves out such folders as lost+found, which only root may read.
                unwanted = hidden_part("/".join(folder.split("/")[first_wild:]))
                if error.errno not in _NO_MATCH and not unwanted:
                    raise explain_fault(full, error) from error


def _match_is_folder(root: str, path: str) -> bool:
    if not is_url(root):
        return os.path.isdir(os.path.join(root, path))
    if is_web(root) or re.search(r"\.[A-Za-z]\w*$", path):  # Spares a request for each shard.
        return False
    found = stat_file(join_path(root, path))
    return bool(found and found.is_folder)


def _files_in(root: str, folder: str, survey: Survey) -> Iterator[Listed]:
    full = join_path(root, folder) if folder else root
    if (full if is_url(full) else os.path.realpath(full)) != survey.output:
        for path, stat in list_files(full, survey):
            yield os.path.join(folder, path), stat


def _starts_with(names: list[str], steps: list[str]) -> bool:
    """Return whether a path, or a folder above it, matches."""
    if not steps or not names:
        return not steps
    if steps[0] == "**":
        return _starts_with(names, steps[1:]) or _starts_with(names[1:], steps)
    return fnmatch.fnmatchcase(names[0], steps[0]) and _starts_with(names[1:], steps[1:])
