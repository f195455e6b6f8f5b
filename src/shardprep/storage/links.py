"""Links, pipes and devices, which a folder from elsewhere can hold in place of files."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shardprep.errors import DatasetError, JobError

SCRATCH = "shardprep-scratch"

_WRITTEN = re.compile(r"manifest\.json|README\.md|rejected\.jsonl|shard-[0-9]+\.tar|index|\.work")


class RefusedFileError(DatasetError):
    """It is not read. That is no damage, which a reader could skip or a job could mend."""


def open_regular(path: str, label: str, roots: Sequence[str]) -> int:
    """A descriptor of a regular file that really lies under one of the roots."""
    # Roots have no link in them, so a file that lies right in one needs no walk along its path.
    plain = os.path.dirname(path) in roots and not os.path.islink(path)
    real = path if plain else os.path.realpath(path)
    if real != path and not any(real.startswith(os.path.join(root, "")) for root in roots):
        raise RefusedFileError(
            f"{label} leads outside the dataset, through a link to {real!r}.\n"
            "If you trust it, pass follow_links=True, or --follow-links to prep info and "
            "prep verify. Or copy the dataset with cp -rL."
        )
    # Before it is opened, which waits for a pipe and can act on a device.
    if not stat.S_ISREG(os.lstat(real).st_mode):
        raise RefusedFileError(f"{label} is not a regular file.\nCopy the dataset again.")
    return os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def refuse_linked_parent(root: str, name: str, label: str) -> None:
    parent = os.path.dirname(os.path.join(root, name))
    if os.path.realpath(parent) != parent:
        raise _refusal(os.path.dirname(label))


def refuse_irregular_entries(root: str, label: str) -> None:
    """Of those that a job may read, replace or remove. A user's other files can be anything."""
    waiting = [entry for entry in _entries(root) if _WRITTEN.fullmatch(entry.name)]
    while waiting:
        entry = waiting.pop()
        if entry.is_dir(follow_symlinks=False):
            # Scratch is removed unread, and that follows no link.
            waiting += () if entry.name == SCRATCH else _entries(entry.path)
        elif not entry.is_file(follow_symlinks=False) and os.path.lexists(entry.path):
            raise _refusal(os.path.join(label, os.path.relpath(entry.path, root)))


def _entries(path: str) -> Iterator[os.DirEntry[str]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(path) as entries:
        yield from entries


def _refusal(label: str) -> JobError:
    return JobError(
        f"{label} is a link, a pipe or a device, and prep writes only among plain files.\n"
        "Remove it, or work on a copy made with cp -rL."
    )
