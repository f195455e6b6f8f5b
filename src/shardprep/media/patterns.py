"""Sources such as `shards/*.tar` and `shards/{00000..00099}.tar`."""

import errno
import fnmatch
import glob
import os
import re
from collections.abc import Iterator

from braceexpand import braceexpand

from shardprep.errors import SourceError
from shardprep.interface import Survey
from shardprep.media.files import exists, explain_fault
from shardprep.media.folders import Listed, hidden_part, list_files
from shardprep.storage import base_name, is_url, join_source, parent_source, redact, stat_source
from shardprep.storage.urls import is_web

_WILDCARD = re.compile(r"[*?\[]")
_NO_MATCH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def split_pattern(source: str) -> tuple[str, str] | None:
    """The folder before the first wildcard and the rest, unless a file has this very name."""
    marks = "{" if is_web(source) else "{*?["
    names, places = [], [source]
    while (parent := parent_source(places[-1])) != places[-1]:
        names.append(base_name(places[-1]))
        places.append(parent)
    found = None
    for at, name in enumerate(names):
        if any(mark in name for mark in marks):
            if not is_web(source) and exists(places[at]):
                break
            found = places[at + 1] or ".", "/".join(reversed(names[: at + 1]))
    return found


def matches(root: str, pattern: str, survey: Survey) -> Iterator[Listed]:
    """Braces in their own order, and what a wildcard finds sorted. A folder gives its files.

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
    for path in sorted(each.rstrip("/") + "/" * _is_folder(root, each) for each in paths):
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


def _is_folder(root: str, path: str) -> bool:
    if not is_url(root):
        return os.path.isdir(os.path.join(root, path))
    if is_web(root) or re.search(r"\.[A-Za-z]\w*$", path):  # Spares a request for each shard.
        return False
    found = stat_source(join_source(root, path))
    return bool(found and found.is_folder)


def _files_in(root: str, folder: str, survey: Survey) -> Iterator[Listed]:
    full = join_source(root, folder) if folder else root
    if (full if is_url(full) else os.path.realpath(full)) != survey.output:
        for path, stat in list_files(full, survey):
            yield os.path.join(folder, path), stat


def _starts_with(names: list[str], steps: list[str]) -> bool:
    """Whether a path, or a folder above it, matches."""
    if not steps or not names:
        return not steps
    if steps[0] == "**":
        return _starts_with(names, steps[1:]) or _starts_with(names[1:], steps)
    return fnmatch.fnmatchcase(names[0], steps[0]) and _starts_with(names[1:], steps[1:])
