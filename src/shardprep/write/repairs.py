"""Marks on damaged shards, by which the next run rebuilds them.

Deleting them would do as well, but would cost the sound samples too if the source is gone.
"""

import re
from collections.abc import Iterable

from shardprep.storage import WORK, Folder

_MARK = re.compile(r"damaged-([0-9]{6,})")


def mark(folder: Folder, shards: Iterable[int]) -> None:
    for number in shards:
        folder.write(_name(number), b"")


def marked(folder: Folder) -> set[int]:
    return {int(match[1]) for match in map(_MARK.fullmatch, folder.names(WORK)) if match}


def unmark(folder: Folder, shards: Iterable[int]) -> None:
    for number in shards:
        folder.remove(_name(number))


def _name(number: int) -> str:
    return f"{WORK}/damaged-{number:06d}"
