"""The output folder: whose it is, and how a dataset in it is removed or replaced."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from shardprep.errors import DatasetError, JobError
from shardprep.format.card import is_unedited_card
from shardprep.format.columns import ColumnFile, is_column_file
from shardprep.format.layout import (
    CARD,
    INDEX_FOLDER,
    MANIFEST,
    PLAN,
    REJECTED,
    SHARD_TABLE,
    index_name,
    shard_name,
    shard_number,
)
from shardprep.format.manifest import has_manifest, read_manifest
from shardprep.storage import WORK, LocalFolder


class Staging(LocalFolder):
    """Where `--overwrite` builds, so that the old dataset stays whole until the new one is.

    Its shards go by another extension, or a search for tar files would find both datasets.
    """

    def __init__(self, out: LocalFolder) -> None:
        super().__init__(out.address(f"{WORK}/next"), out.label(f"{WORK}/next"))

    def address(self, name: str) -> str:
        return super().address(name.replace(".tar", ".shard"))

    def names(self, inside: str = "") -> list[str]:
        return [name.replace(".shard", ".tar") for name in super().names(inside)]

    def tidy(self) -> None:
        """Leave no trace, unless there is work to resume."""
        self.remove_temporary_files()
        self.remove_if_empty(INDEX_FOLDER)
        self.remove_if_empty()


def refuse_foreign_folder(out: LocalFolder) -> None:
    if is_column_file(out, PLAN) or has_manifest(out):
        return
    names = [name for name in out.names() if not name.startswith(".") and name != "lost+found"]
    if os.path.isdir(out.address(INDEX_FOLDER)) and not out.names(INDEX_FOLDER):
        names.remove(INDEX_FOLDER)
    if names:
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
        raise JobError(
            f"{out.label()} holds files that shardprep did not write: {listed}.\n"
            "Give a new or empty folder as the output. --overwrite replaces only a dataset."
        )


def refuse_to_replace_added_shards(out: LocalFolder, shard_count: int) -> None:
    """A job of more shards than the last would publish over a user's file of such a name."""
    added = set(map(shard_name, set(range(shard_count)) - _own_shards(out)))
    if clashes := added.intersection(out.names()):
        raise JobError(
            f"{out.label(min(clashes))} is not part of the dataset there, and the new one needs "
            "its name.\nMove it away, or give another output folder."
        )


def holds_own_shards(folder: LocalFolder) -> bool:
    return not _own_shards(folder).isdisjoint(map(shard_number, folder.names()))


def remove_dataset(folder: LocalFolder) -> None:
    """Remove the files that a job wrote, and no other.

    The plan stays until the next one replaces it, because it marks the folder as ours.
    """
    numbers = _own_shards(folder)
    folder.remove(MANIFEST)
    for number in numbers:
        # The index goes last: if the plan is lost, nothing else says that the tar is ours.
        folder.remove(shard_name(number))
        folder.remove(index_name(number))
    if folder.has(CARD) and is_unedited_card(folder.read(CARD)):
        folder.remove(CARD)
    folder.remove(REJECTED)
    folder.remove(SHARD_TABLE)


def _own_shards(folder: LocalFolder) -> set[int]:
    indexed = map(shard_number, folder.names(INDEX_FOLDER))
    return {number for number in indexed if number is not None}.union(range(_shard_count(folder)))


def _shard_count(folder: LocalFolder) -> int:
    with suppress(DatasetError):
        return len(ColumnFile(folder, PLAN)["bounds"]) - 1
    with suppress(DatasetError):
        return read_manifest(folder).shards
    return 0


def swap_has_begun(staging: Staging, out: LocalFolder) -> bool:
    return has_manifest(staging) and not out.has(MANIFEST)


def swap_in(staging: Staging, out: LocalFolder) -> None:
    """Replace the old dataset with the staged one. If this is cut short, it can be run again."""
    with _signals_held():
        if staging.has(PLAN):
            remove_dataset(out)
            staging.move(PLAN, out, PLAN)
        if out.has(CARD):
            staging.remove(CARD)
        indexes = [f"{INDEX_FOLDER}/{name}" for name in staging.names(INDEX_FOLDER)]
        shards = [name for name in staging.names() if shard_number(name) is not None]
        for name in (*shards, *indexes, REJECTED, CARD, MANIFEST):
            if staging.has(name):
                staging.move(name, out, name)
        staging.tidy()


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off Ctrl-C and `kill`, which would otherwise leave neither dataset readable."""
    received: list[int] = []
    try:
        handlers = {
            number: signal.signal(number, lambda caught, _: received.append(caught))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        }
    except ValueError:  # Only the main thread may set handlers, and only it is interrupted.
        handlers = {}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in received:
            signal.raise_signal(caught)
