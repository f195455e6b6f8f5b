"""Sources such as `shards/*.tar` and `shards/{00000..00099}.tar`."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator

from braceexpand import braceexpand

from shardprep.errors import SourceError
from shardprep.interface import Survey
from shardprep.media.files import exists
from shardprep.media.folders import Listed, list_files
from shardprep.storage import base_name, is_url, join_source, parent_source, redact, stat_source
from shardprep.storage.urls import is_web

_WILDCARD = re.compile(r"[*?\[]")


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
    paths = glob.glob(pattern, root_dir=root, recursive=True) if wild else [pattern]
    for path in sorted(each.rstrip("/") + "/" * _is_folder(root, each) for each in paths):
        if path.endswith("/"):
            yield from _files_in(root, path.rstrip("/"), survey)
        else:
            yield path, None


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
