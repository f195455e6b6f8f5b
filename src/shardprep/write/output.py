"""The output folder: whose it is, and how a dataset in it is removed."""

import os
from contextlib import suppress

from shardprep.errors import DatasetError, JobError
from shardprep.format import layout
from shardprep.format.columns import is_column_file
from shardprep.format.layout import (
    CARD,
    INDEX_FOLDER,
    MANIFEST,
    PLAN,
    REJECTED,
    shard_name,
    shard_number,
)
from shardprep.format.manifest import has_manifest, is_unedited_card, read_manifest
from shardprep.storage import Folder
from shardprep.storage.threads import map_requests
from shardprep.write import repairs
from shardprep.write.parts import remove_receipts
from shardprep.write.plan import read_plan


def refuse_foreign_folder(out: Folder) -> None:
    names = [name for name in out.names() if not name.startswith(".") and name != "lost+found"]
    if INDEX_FOLDER in names and not out.names(INDEX_FOLDER) and _is_folder(out, INDEX_FOLDER):
        names.remove(INDEX_FOLDER)
    # Only after the listing: a part that starts meanwhile writes the plan before all else.
    if names and not is_column_file(out, PLAN) and not has_manifest(out):
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
        raise JobError(
            f"{out.label()} holds files that shardprep did not write: {listed}.\n"
            "Give a new or empty folder as the output. --overwrite replaces only a dataset."
        )


def _is_folder(out: Folder, name: str) -> bool:
    return not out.has(name) if out.remote else os.path.isdir(out.address(name))


def refuse_to_replace_added_shards(out: Folder, shards: range) -> None:
    """A job of more shards than the last would publish over a user's file of such a name."""
    names = out.names()  # Before the plan is read, which another part may be about to write.
    added = set(map(shard_name, set(shards) - _own_shards(out)))
    if clashes := added.intersection(names):
        raise JobError(
            f"{out.label(min(clashes))} is not part of the dataset there, and the new one needs "
            "its name.\nMove it away, or give another output folder."
        )


def holds_own_shards(folder: Folder) -> bool:
    return not _own_shards(folder).isdisjoint(map(shard_number, folder.names()))


def later_plans(folder: Folder) -> list[int]:
    """The editions of the appends that were begun."""
    return _editions_among(folder.names(INDEX_FOLDER))


def _editions_among(names: list[str]) -> list[int]:
    return sorted(edition for edition in map(layout.job_of_plan, names) if edition)


def remove_dataset(folder: Folder) -> None:
    """Remove the files that a job wrote, and no other.

    The first plan stays until the next one replaces it, because it marks the folder as ours.
    """
    numbers = _own_shards(folder)
    folder.remove(MANIFEST)
    _remove(folder, numbers, 0)
    if folder.has(CARD) and is_unedited_card(folder.read(CARD)):
        folder.remove(CARD)
    folder.remove(REJECTED)
    folder.remove(layout.ASSETS)
    folder.remove(layout.table_name(0))
    remove_receipts(folder)
    repairs.unmark(folder, repairs.marked(folder))


def remove_beyond(folder: Folder, shards: int, edition: int) -> None:
    """Remove what other jobs left after these."""
    _remove(folder, {number for number in _own_shards(folder) if number >= shards}, edition)


def _remove(folder: Folder, shards: set[int], last_edition: int) -> None:
    def remove(number: int) -> None:
        # The index goes last: if the plan is lost, nothing else says that the tar is ours.
        folder.remove(shard_name(number))
        folder.remove(layout.index_name(number))

    if shards:
        present = map(shard_number, [*folder.names(), *folder.names(INDEX_FOLDER)])
        list(map_requests(folder, remove, sorted(shards.intersection(present))))
    remove_later_plans(folder, last_edition)


def remove_later_plans(folder: Folder, last_edition: int) -> None:
    for edition in reversed(later_plans(folder)):
        if edition > last_edition:
            folder.remove(layout.table_name(edition))
            folder.remove(layout.plan_name(edition))


def _own_shards(folder: Folder) -> set[int]:
    names = folder.names(INDEX_FOLDER)
    indexed = {number for number in map(shard_number, names) if number is not None}
    return indexed.union(range(_shard_count(folder, max(_editions_among(names), default=0))))


def _shard_count(folder: Folder, edition: int) -> int:
    with suppress(DatasetError):
        return read_plan(folder, edition).shards.stop
    with suppress(DatasetError):
        return read_manifest(folder).shards
    return 0
